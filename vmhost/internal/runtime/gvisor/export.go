//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// exportFiles has the build of gVisor that made a bundle's checkpoint write its files as a tar, and returns the path
// of that. The only program that this older build runs is today's agent, which waits.
func (r *Runtime) exportFiles(ctx context.Context, b bundle, older programs) (path string, err error) {
	dir := filepath.Dir(b.dir)
	if b.programs, err = older.copyInto(filepath.Join(dir, "older-programs")); err != nil {
		return "", err
	}
	defer os.RemoveAll(string(b.programs))
	b.dir = filepath.Join(dir, "older-sandbox")
	b.args = []string{devices.IdleArgument}
	s, err := r.launch(ctx, b, launch{verb: []string{"run", restoreFiles}})
	if err != nil {
		return "", fmt.Errorf("load the files with the gVisor that stored them: %w", err)
	}
	path = filepath.Join(dir, "files.tar")
	err = s.writeTar(ctx, path)
	return path, errors.Join(err, s.Close())
}

// writeTar writes the writable layer. A tar spells out the holes of files, so it is bounded here.
func (s *sandbox) writeTar(ctx context.Context, path string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	var printed console
	cmd := s.command(ctx, "tar", "rootfs-upper", "--file=/proc/self/fd/3")
	cmd.Stderr = &printed
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	defer from.Close()
	defer context.AfterFunc(ctx, func() { _ = from.Close() })()
	cmd.ExtraFiles = []*os.File{to}
	err = cmd.Start()
	closeAll(to)
	if err != nil {
		return err
	}
	if err := copySparse(out, from, int64(4*s.shape.DiskMiB)<<20); err != nil {
		cancel()
		_ = cmd.Wait() // it has been killed
		return err
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("runsc tar: %w: %q", err, printed.summary())
	}
	return out.Close()
}

func copySparse(to *os.File, from io.Reader, most int64) error {
	buffer := make([]byte, 1<<20)
	for offset := int64(0); offset <= most; offset += int64(len(buffer)) {
		n, err := io.ReadFull(from, buffer)
		ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if err != nil && !ended {
			return err
		}
		if err := sparse.Write(to, offset, buffer[:n]); err != nil {
			return err
		}
		if ended {
			return to.Truncate(offset + int64(n))
		}
	}
	return fmt.Errorf("the files, with their holes, have more than %d MiB", most>>20)
}
