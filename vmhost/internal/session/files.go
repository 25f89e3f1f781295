//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// File wakes the session, and carries out an operation that has no data.
func (s *Session) File(ctx context.Context, request guest.File) (reply guest.Reply, err error) {
	err = s.transfer(ctx, request, func(_ *guest.Transfer, first guest.Reply) error {
		reply = first
		return reply.CheckOutcome(request.Op)
	})
	if request.Op != guest.OpStat && request.Op != guest.OpList {
		s.noteFile(ctx, request, 0, err)
	}
	return reply, err
}

// Download carries out a read or a pack. begin is told what follows, and says where to write it.
func (s *Session) Download(ctx context.Context, request guest.File, begin func(guest.Reply) io.Writer) (err error) {
	var n int64
	defer func() { s.noteFile(ctx, request, n, err) }()
	return s.transfer(ctx, request, func(t *guest.Transfer, first guest.Reply) error {
		limit := s.fileLimit()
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
		var err error
		n, err = io.Copy(begin(first), data)
		if err == nil {
			_, err = t.Reply()
		}
		if err == nil && request.Op == guest.OpRead && n < first.Length {
			err = protocol.ErrConflict.Errorf("the file shrank while it was being read")
		}
		return err
	})
}

// Upload carries out a write or an unpack. It reads body, which has length bytes
// unless that is -1, only once the guest has agreed to take it.
func (s *Session) Upload(ctx context.Context, request guest.File, body io.Reader, length int64) (reply guest.Reply, err error) {
	var n int64
	defer func() { s.noteFile(ctx, request, n, err) }()
	if request.Limit = s.fileLimit(); length > request.Limit {
		return reply, tooLarge(request.Limit)
	}
	err = s.transfer(ctx, request, func(t *guest.Transfer, _ guest.Reply) (err error) {
		n, err = io.CopyBuffer(t, &limitedReader{body, request.Limit, tooLarge(request.Limit)}, make([]byte, 4*guest.BestData))
		if err == nil {
			err = t.End()
		}
		// An agent that refuses half-way, as on a full disk, says why and hangs up.
		if err == nil || errors.Is(err, guest.ErrLinkLost) {
			var replyErr error
			reply, replyErr = t.Reply()
			err = cmp.Or(replyErr, err, reply.CheckOutcome(request.Op))
		}
		return err
	})
	return reply, err
}

func (s *Session) noteFile(ctx context.Context, request guest.File, bytes int64, err error) {
	event := protocol.AuditEvent{Kind: protocol.AuditFile, Op: string(request.Op), Path: request.Path, Detail: request.To, Bytes: bytes, Result: protocol.ResultAllowed}
	switch {
	case errors.Is(err, cluster.ErrMoved):
		return // another host gets the request
	case errors.Is(err, protocol.ErrPathNotAllowed), errors.Is(err, protocol.ErrTooLarge):
		event.Result, event.Code = protocol.ResultRefused, protocol.AsProblem(err).Code
	case err != nil:
		event.Result, event.Code = protocol.ResultFailed, protocol.AsProblem(err).Code
	}
	s.Note(ctx, event)
}

func (s *Session) fileLimit() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(s.record.Limits.FileMiB) << 20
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
	if r.left -= int64(n); r.left < 0 {
		return 0, r.excess
	}
	return n, err
}

// transfer keeps the session awake while carry works on the agent's first reply.
func (s *Session) transfer(ctx context.Context, request guest.File, carry func(*guest.Transfer, guest.Reply) error) error {
	s.mu.Lock()
	s.fileRequests++
	crowded := s.fileRequests > maxFileRequests
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fileRequests--
	}()
	if crowded {
		return protocol.ErrLimitExceeded.Errorf("the session is already serving %d file requests", maxFileRequests)
	}
	return s.withLink(ctx, func(link *guest.Link) error {
		watchdog := time.AfterFunc(s.host.HangTimeout, link.Close) // nothing else frees a write that the guest does not take
		stream, err := link.Open(guest.Request{File: &request})
		watchdog.Stop()
		if err != nil {
			return err
		}
		t := guest.NewTransfer(stream, s.host.HangTimeout)
		defer t.Close()
		defer context.AfterFunc(ctx, func() { t.Abort(context.Cause(ctx)) })()
		first, err := t.Reply()
		if err == nil {
			err = carry(t, first)
		}
		if err != nil {
			return fmt.Errorf("%s %.200q: %w", request.Op, request.Path, err)
		}
		return nil
	})
}
