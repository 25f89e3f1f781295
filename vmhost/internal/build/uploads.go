//go:build linux

package build

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/oci"
)

// TakeImage reads an uploaded OCI layout or `docker save` file.
func (b *Build) TakeImage(ctx context.Context, from io.Reader) error {
	spool, err := os.CreateTemp(b.scratch, "upload-")
	if err != nil {
		return err
	}
	b.undo = append(b.undo, func() { _ = spool.Close() })
	b.uploaded, err = oci.ReadArchive(ctx, from, spool)
	if problem, ok := errors.AsType[*protocol.Problem](failed("the uploaded image cannot be used", err)); ok {
		return protocol.ErrInvalidArchive.Errorf("%s", problem.Detail)
	}
	return err
}

// TakeKernel reads an uploaded kernel.
func (b *Build) TakeKernel(from io.Reader) (err error) {
	b.kernel, err = io.ReadAll(io.LimitReader(from, image.MaxKernelBytes+1))
	switch {
	case err != nil:
		return protocol.ErrInvalidRequest.Errorf("the kernel did not arrive whole")
	case len(b.kernel) > image.MaxKernelBytes:
		return protocol.ErrTooLarge.Errorf("a kernel may have at most %d MiB", image.MaxKernelBytes>>20)
	}
	return nil
}

// TakeContext reads an uploaded context.
func (b *Build) TakeContext(ctx context.Context, from io.Reader) error {
	b.context = b.storage.Empty()
	return b.context.ReadContext(ctx, from)
}
