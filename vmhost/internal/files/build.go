package files

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Export kills every process, and gives read what the session has changed in its root file system since the last
// export, as an OCI layer. The layer is the guest's word: read must bound it.
func (f *Files) Export(ctx context.Context, request guest.Export, read func(layer io.Reader) error) error {
	return f.transfer(ctx, guest.Request{Export: &request}, func(t *guest.Transfer) error {
		if err := read(t); err != nil {
			return err
		}
		// A tar that is cut between two files looks whole, so only the reply tells.
		_, err := t.Reply()
		return err
	})
}

// Import gives the guest the tar that write writes.
func (f *Files) Import(ctx context.Context, request guest.Import, write func(io.Writer) error) error {
	return f.transfer(ctx, guest.Request{Import: &request}, func(t *guest.Transfer) error {
		buffered := bufio.NewWriterSize(t, 4*guest.BestData)
		sendErr := write(buffered)
		if sendErr == nil {
			sendErr = buffered.Flush()
		}
		if sendErr == nil {
			sendErr = t.End()
		}
		if sendErr != nil && !errors.Is(sendErr, guest.ErrLinkLost) {
			return sendErr
		}
		// An agent that refuses half-way, as on a full disk, says why and hangs up.
		if _, err := t.Reply(); err != nil {
			return err
		}
		return sendErr
	})
}

// MountForStep makes mounts that last until the next export.
func (f *Files) MountForStep(ctx context.Context, mounts []guest.StepMount) error {
	if len(mounts) == 0 {
		return nil
	}
	return f.transfer(ctx, guest.Request{StepMounts: mounts}, func(t *guest.Transfer) error {
		_, err := t.Reply()
		return err
	})
}
