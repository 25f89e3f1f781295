// Package files carries file requests to a guest, and bounds and records what comes back.
package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
)

// Files is the files of one session. Each call wakes it.
type Files struct {
	Guest guestconn.Waker
	Audit *audit.Recorder
	// Limit returns the most bytes that one file or archive may have.
	Limit       func() int64
	HangTimeout time.Duration

	active    atomic.Int64
	makeLanes sync.Once
	allLanes  lanes
}

func (f *Files) lanes() lanes {
	f.makeLanes.Do(func() { f.allLanes = newLanes() })
	return f.allLanes
}

// Busy reports whether a request is under way, or waits for a place.
func (f *Files) Busy() bool { return f.active.Load() > 0 }

// Do carries out an operation that has no data.
func (f *Files) Do(ctx context.Context, request guest.File) (reply guest.Reply, err error) {
	err = f.request(ctx, request, f.lanes().choose(request, 0), func(x exchange) error {
		reply = x.first
		if list := reply.List; !x.link.HasFileTools() && list != nil && len(list.Files) > request.PageSize() {
			list.Files = list.Files[:request.PageSize()] // that agent knows no limit, and goes on after a name
			list.NextCursor = strconv.QuoteToASCII(list.Files[len(list.Files)-1].Name)
		}
		return reply.CheckOutcome(request)
	})
	if request.Op != guest.OpStat && request.Op != guest.OpList || request.Recursive {
		f.record(ctx, request, 0, err)
	}
	return reply, err
}

// errNoPlace sends a read that has turned out to be large to wait among the transfers.
var errNoPlace = errors.New("no place is free for a transfer")

// Download carries out a read or a pack. begin is told what follows, and says where to write it.
func (f *Files) Download(ctx context.Context, request guest.File, begin func(guest.Reply) io.Writer) (err error) {
	var n int64
	defer func() { f.record(ctx, request, n, err) }()
	lanes := f.lanes()
	lane := lanes.choose(request, 0)
	carry := func(x exchange) (err error) {
		data, err := f.announced(request, x)
		if err != nil {
			return err
		}
		if lane == lanes.small && x.first.Length > smallBytes && !x.place.moveTo(ctx, lanes.transfers) {
			return errNoPlace
		}
		if n, err = io.Copy(paced{x.place, begin(x.first).Write}, data); err != nil {
			return err
		}
		if _, err := x.Reply(); err != nil {
			return err
		}
		if request.Op == guest.OpRead && n < x.first.Length {
			return protocol.ErrConflict.Errorf("the file shrank while it was being read")
		}
		return nil
	}
	err = f.request(ctx, request, lane, carry)
	if errors.Is(err, errNoPlace) {
		lane = lanes.transfers
		err = f.request(ctx, request, lane, carry)
	}
	return err
}

// announced checks the first reply to a download, and returns its data with a bound.
func (f *Files) announced(request guest.File, x exchange) (io.Reader, error) {
	limit := f.Limit()
	if request.Op != guest.OpRead {
		return &limitedReader{x, limit, tooLarge(limit)}, nil
	}
	if err := x.first.CheckPart(request.Range); err != nil {
		return nil, err
	}
	info := x.first.Info
	fromKernel := strings.HasPrefix(info.Path, "/proc/") || strings.HasPrefix(info.Path, "/sys/")
	switch {
	case request.WithVersion && info.Version == "":
		return nil, fmt.Errorf("%w: a file without its version", guest.ErrGarbled)
	case info.Size > limit:
		return nil, tooLarge(limit)
	case fromKernel && !x.link.HasFileTools():
		return nil, guest.NeedsRestart("files of /proc and /sys")
	}
	return &limitedReader{x, x.first.Length, fmt.Errorf("%w: more of a file than it announced", guest.ErrGarbled)}, nil
}

// Edit replaces text that occurs once in a file.
func (f *Files) Edit(ctx context.Context, request guest.File, edit protocol.FileEdit) (guest.Reply, error) {
	request.OldBytes = len(edit.Old)
	texts := strings.NewReader(edit.Old + edit.New)
	return f.Upload(ctx, request, texts, texts.Size())
}

// Upload carries out a write or an unpack. It reads body, which has length bytes
// unless that is -1, only once the guest has agreed to take it.
func (f *Files) Upload(ctx context.Context, request guest.File, body io.Reader, length int64) (
	reply guest.Reply, err error,
) {
	var n int64
	defer func() { f.record(ctx, request, n, err) }()
	limit := f.Limit()
	if length > limit {
		return reply, tooLarge(limit)
	}
	hash := sha256.New() // here, where it is faster than in an emulated guest, and works for any agent
	if request.Op == guest.OpWrite {
		body = io.TeeReader(body, hash)
	}
	err = f.request(ctx, request, f.lanes().choose(request, length), func(x exchange) (err error) {
		data := &limitedReader{paced{x.place, body.Read}, limit, tooLarge(limit)}
		var sendErr error
		n, sendErr = io.CopyBuffer(x.Transfer, data, make([]byte, 4*guest.BestData))
		if sendErr == nil {
			sendErr = x.End()
		}
		if sendErr != nil && !errors.Is(sendErr, guest.ErrLinkLost) {
			return sendErr
		}
		// An agent that refuses half-way, as on a full disk, says why and hangs up.
		if reply, err = x.Reply(); err != nil {
			return err
		}
		if sendErr != nil {
			return sendErr
		}
		return reply.CheckOutcome(request)
	})
	if err == nil && request.Op == guest.OpWrite {
		reply.Info.Version = hex.EncodeToString(hash.Sum(nil))
	}
	return reply, err
}

// exchange is a request to which the agent has given its first reply.
type exchange struct {
	*guest.Transfer
	link  *guest.Link
	place *place
	first guest.Reply
}

// request waits for a place in the lane, and lets carry work on the agent's first reply.
func (f *Files) request(ctx context.Context, file guest.File, lane lane, carry func(exchange) error) error {
	f.active.Add(1)
	defer f.active.Add(-1)
	ctx, place, err := lane.enter(ctx)
	if err != nil {
		return err
	}
	defer place.close()
	file.Limit = f.Limit()
	return f.Guest.WithLink(ctx, func(link *guest.Link) error {
		if err := link.CheckFile(file); err != nil {
			return err
		}
		request := guest.Request{File: f.spareMode(ctx, link, file)}
		return f.transferOn(ctx, link, request, func(t *guest.Transfer) error {
			first, err := t.Reply()
			if err == nil {
				err = carry(exchange{t, link, place, first})
			}
			if err != nil {
				return fmt.Errorf("%s %.200q: %w", file.Op, file.Path, err)
			}
			return nil
		})
	})
}

// spareMode keeps an agent of the first version from giving a mode to a folder that exists.
func (f *Files) spareMode(ctx context.Context, link *guest.Link, file guest.File) *guest.File {
	if link.HasFileTools() || file.Op != guest.OpMkdir || file.Mode == nil {
		return &file
	}
	stat := guest.Request{File: &guest.File{Op: guest.OpStat, Path: file.Path, User: file.User}}
	err := f.transferOn(ctx, link, stat, func(t *guest.Transfer) error {
		_, err := t.Reply()
		return err
	})
	if err == nil {
		file.Mode = nil
	}
	return &file
}

// transfer keeps the session awake while use works on a stream of its own.
func (f *Files) transfer(ctx context.Context, request guest.Request, use func(*guest.Transfer) error) error {
	return f.Guest.WithLink(ctx, func(link *guest.Link) error { return f.transferOn(ctx, link, request, use) })
}

func (f *Files) transferOn(
	ctx context.Context, link *guest.Link, request guest.Request, use func(*guest.Transfer) error,
) error {
	// Nothing else frees a write that the guest does not take.
	opened := link.Watchdog(f.HangTimeout, link.Close)
	stream, err := link.Open(request)
	opened()
	if err != nil {
		return err
	}
	t := guest.NewTransfer(stream, f.HangTimeout)
	defer t.Close()
	defer context.AfterFunc(ctx, func() { t.Abort(context.Cause(ctx)) })()
	if err := use(t); err != nil {
		return err
	}
	return f.makeDurable(ctx, link, request)
}

// makeDurable has an agent of the first version do what a later one does before it replies.
func (f *Files) makeDurable(ctx context.Context, link *guest.Link, request guest.Request) error {
	if link.SyncsFiles() || request.File == nil || !request.File.Op.Changes() {
		return nil
	}
	ctx, cancel := link.Within(ctx, f.HangTimeout, guest.ErrLinkLost)
	defer cancel()
	_, err := link.Call(ctx, guest.Request{Settle: &struct{}{}})
	return err
}

func (f *Files) record(ctx context.Context, request guest.File, bytes int64, err error) {
	event := protocol.AuditEvent{
		Kind: protocol.AuditFile, Op: string(request.Op), Path: request.Path, Detail: request.To,
		Bytes: bytes, Result: protocol.ResultAllowed,
	}
	switch {
	case errors.Is(err, cluster.ErrMoved):
		return // another host gets the request
	case errors.Is(err, protocol.ErrPathNotAllowed), errors.Is(err, protocol.ErrTooLarge):
		event.Result, event.Code = protocol.ResultRefused, protocol.AsProblem(err).Code
	case err != nil:
		event.Result, event.Code = protocol.ResultFailed, protocol.AsProblem(err).Code
	}
	f.Audit.Record(ctx, event)
}

func tooLarge(limit int64) error {
	return protocol.ErrTooLarge.Errorf("the session's limits.file_mib allows %d bytes in one file or archive", limit)
}

// limitedReader fails, rather than ends, past its limit.
type limitedReader struct {
	from   io.Reader
	left   int64
	excess error
}

func (r *limitedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.left -= int64(n)
	if r.left < 0 {
		return 0, r.excess
	}
	return n, err
}
