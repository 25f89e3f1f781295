//go:build linux

package gvisor

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/largefiles"
)

// export is a writable layer in a form that no build of gVisor owns.
type export struct {
	// layer is a tar, in which the files that large has are empty.
	layer, large *os.File
}

func (e export) remove() {
	for _, file := range []*os.File{e.layer, e.large} {
		if file != nil {
			closeAll(file)
			_ = os.Remove(file.Name()) // or it goes with the instance's folder
		}
	}
}

// giveTo makes a bundle boot on the files. The guest is to get e.large as [devices.LargeFiles].
func (e export) giveTo(b *bundle) {
	b.annotations = map[string]string{"dev.gvisor.tar.rootfs.upper": e.layer.Name()}
	b.args = append(b.args, devices.LargeFilesArgument)
}

// exportFiles has the build of gVisor that made a bundle's checkpoint write out its files. The only program
// that this older build runs is today's agent, which waits. The caller removes the export, even after a failure.
func (r *Runtime) exportFiles(ctx context.Context, b bundle, older programs) (e export, err error) {
	dir := filepath.Dir(b.dir)
	if e.layer, err = os.Create(filepath.Join(dir, "layer.tar")); err != nil {
		return e, err
	}
	if e.large, err = os.Create(filepath.Join(dir, "large.tar")); err != nil {
		return e, err
	}
	if b.programs, err = older.copyInto(filepath.Join(dir, "older-programs")); err != nil {
		return e, err
	}
	defer os.RemoveAll(string(b.programs))
	b.dir = filepath.Join(dir, "older-sandbox")
	b.args = []string{devices.IdleArgument}
	s, err := r.launch(ctx, b, launch{verb: []string{"run", restoreFiles}})
	if err != nil {
		return e, fmt.Errorf("load the files with the gVisor that stored them: %w", err)
	}
	err = s.readLayer(ctx, func(layer *tar.Reader) error {
		return largefiles.Split(layer, e.layer, e.large, b.mostSavedBytes())
	})
	if err := errors.Join(err, s.Close()); err != nil {
		return e, fmt.Errorf("read the files with the gVisor that stored them: %w", err)
	}
	_, err = e.large.Seek(0, io.SeekStart)
	return e, err
}

// readLayer gives use the writable layer.
func (s *sandbox) readLayer(ctx context.Context, use func(*tar.Reader) error) error {
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	defer from.Close()
	var printed console
	cmd := s.command(ctx, "tar", "rootfs-upper", "--file=/proc/self/fd/3")
	cmd.Stderr = &printed
	cmd.ExtraFiles = []*os.File{to}
	err = cmd.Start()
	closeAll(to)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { closeAll(from) })()
	if err := use(tar.NewReader(from)); err != nil {
		_ = cmd.Process.Kill() // it may have ended
		_ = cmd.Wait()
		return errors.Join(context.Cause(ctx), err)
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("runsc tar: %w: %q", err, printed.summary())
	}
	return nil
}
