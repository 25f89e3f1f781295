//go:build linux

package build

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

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
	return b.context.ReadContext(ctx, from, &b.counted)
}

// takeUploads makes each of those that were sent before a folder of the context.
func (b *Build) takeUploads(ctx context.Context) error {
	if b.context == nil && len(b.Uploads) > 0 {
		b.context = b.storage.Empty()
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(b.Uploads))) {
		from, err := b.host.Builds.OpenUpload(ctx, b.principal.Tenant, name)
		if err != nil {
			return err
		}
		files := b.storage.Empty()
		if err := files.ReadContext(ctx, from, &b.counted); err != nil {
			return err
		}
		if b.context.Has(name) {
			return protocol.ErrInvalidRequest.Errorf("the context already has %q, which is also an upload", name)
		}
		if err := b.context.Copy(ctx, image.Copy{From: files, Sources: []string{"/"}, To: "/" + name}); err != nil {
			return failed("upload "+name, err)
		}
	}
	return nil
}
