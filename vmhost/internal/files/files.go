// Package files carries file requests to a guest, and bounds and records what comes back.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
)

// maxFileRequests bounds those that one session serves at once.
const maxFileRequests = 16

// Files is the files of one session. Each call wakes it.
type Files struct {
	Guest guestconn.Waker
	Audit *audit.Recorder
	// Limit returns the most bytes that one file or archive may have.
	Limit       func() int64
	HangTimeout time.Duration

	active atomic.Int64
}

// Busy reports whether a request is under way.
func (f *Files) Busy() bool { return f.active.Load() > 0 }

// Do carries out an operation that has no data.
func (f *Files) Do(ctx context.Context, request guest.File) (reply guest.Reply, err error) {
	err = f.request(ctx, request, func(_ *guest.Transfer, first guest.Reply) error {
		reply = first
		return reply.CheckOutcome(request.Op)
	})
	if request.Op != guest.OpStat && request.Op != guest.OpList {
		f.record(ctx, request, 0, err)
	}
	return reply, err
}

// Download carries out a read or a pack. begin is told what follows, and says where to write it.
func (f *Files) Download(ctx context.Context, request guest.File, begin func(guest.Reply) io.Writer) (err error) {
	var n int64
	defer func() { f.record(ctx, request, n, err) }()
	return f.request(ctx, request, func(t *guest.Transfer, first guest.Reply) (err error) {
		limit := f.Limit()
		data := &limitedReader{t, limit, tooLarge(limit)}
		if request.Op == guest.OpRead {
			if err := first.CheckPart(request.Range); err != nil {
				return err
			}
			if first.Info.Size > limit {
				return tooLarge(limit)
			}
			data = &limitedReader{t, first.Length, fmt.Errorf("%w: more of a file than it announced", guest.ErrGarbled)}
		}
		if n, err = io.Copy(begin(first), data); err != nil {
			return err
		}
		if _, err := t.Reply(); err != nil {
			return err
		}
		if request.Op == guest.OpRead && n < first.Length {
			return protocol.ErrConflict.Errorf("the file shrank while it was being read")
		}
		return nil
	})
}

// Upload carries out a write or an unpack. It reads body, which has length bytes
// unless that is -1, only once the guest has agreed to take it.
func (f *Files) Upload(ctx context.Context, request guest.File, body io.Reader, length int64) (
	reply guest.Reply, err error,
) {
	var n int64
	defer func() { f.record(ctx, request, n, err) }()
	request.Limit = f.Limit()
	if length > request.Limit {
		return reply, tooLarge(request.Limit)
	}
	err = f.request(ctx, request, func(t *guest.Transfer, _ guest.Reply) (err error) {
		data := &limitedReader{body, request.Limit, tooLarge(request.Limit)}
		var sendErr error
		n, sendErr = io.CopyBuffer(t, data, make([]byte, 4*guest.BestData))
		if sendErr == nil {
			sendErr = t.End()
		}
		if sendErr != nil && !errors.Is(sendErr, guest.ErrLinkLost) {
			return sendErr
		}
		// An agent that refuses half-way, as on a full disk, says why and hangs up.
		if reply, err = t.Reply(); err != nil {
			return err
		}
		if sendErr != nil {
			return sendErr
		}
		return reply.CheckOutcome(request.Op)
	})
	return reply, err
}

// request lets carry work on the agent's first reply.
func (f *Files) request(ctx context.Context, file guest.File, carry func(*guest.Transfer, guest.Reply) error) error {
	defer f.active.Add(-1)
	if f.active.Add(1) > maxFileRequests {
		return protocol.ErrLimitExceeded.Errorf("the session is already serving %d file requests", maxFileRequests)
	}
	return f.transfer(ctx, guest.Request{File: &file}, func(t *guest.Transfer) error {
		first, err := t.Reply()
		if err == nil {
			err = carry(t, first)
		}
		if err != nil {
			return fmt.Errorf("%s %.200q: %w", file.Op, file.Path, err)
		}
		return nil
	})
}

// transfer keeps the session awake while use works on a stream of its own.
func (f *Files) transfer(ctx context.Context, request guest.Request, use func(*guest.Transfer) error) error {
	return f.Guest.WithLink(ctx, func(link *guest.Link) error {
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
	})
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
