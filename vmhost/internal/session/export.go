//go:build linux

package session

import (
	"context"
	"io"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Export kills every process, and gives read all that the session has changed in its
// root file system, as an OCI layer. The layer is the guest's word: read must bound it.
func (s *Session) Export(ctx context.Context, read func(layer io.Reader) error) error {
	return s.withLink(ctx, func(link *guest.Link) error {
		watchdog := time.AfterFunc(s.host.HangTimeout, link.Close) // nothing else frees a write that the guest does not take
		stream, err := link.Open(guest.Request{Export: &guest.Export{}})
		watchdog.Stop()
		if err != nil {
			return err
		}
		t := guest.NewTransfer(stream, s.host.HangTimeout)
		defer t.Close()
		defer context.AfterFunc(ctx, func() { t.Abort(context.Cause(ctx)) })()
		if err := read(t); err != nil {
			return err
		}
		// A tar that is cut between two files looks whole, so only the reply tells.
		_, err = t.Reply()
		return err
	})
}
