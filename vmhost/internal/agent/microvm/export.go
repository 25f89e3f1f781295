//go:build linux

package microvm

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"

	"golang.org/x/sys/unix"
)

// An export sees the disk that holds the root's changes.
const (
	exportDisk  = "/run/export/disk"
	exportUpper = exportDisk + "/upper"
)

func (m *machine) Export(request guest.Export, to io.Writer) error {
	return m.WriteLayer(request, to, func(layer *system.Layer) error {
		if err := system.Mount(sessionDisk, exportDisk, "ext4", unix.MS_NOATIME, ""); err != nil {
			return err
		}
		err := exportFolder(layer, "/", false)
		return errors.Join(err, unix.Unmount(exportDisk, unix.MNT_DETACH))
	})
}

// exportFolder writes what has changed in a folder or, if whole, all that it holds.
func exportFolder(layer *system.Layer, name string, whole bool) error {
	if !whole && replacesLower(exportUpper+name) {
		whole = true
		if err := layer.Empty(name); err != nil {
			return err
		}
	}
	listed := exportUpper
	if whole {
		listed = system.ExportRoot
	}
	entries, err := os.ReadDir(listed + name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		child := path.Join(name, entry.Name())
		if !layer.Takes(child) {
			continue
		}
		info, err := os.Lstat(system.ExportRoot + child)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = layer.Remove(child)
		case err == nil:
			err = layer.Add(child, info.Sys().(*syscall.Stat_t))
			if err == nil && info.IsDir() {
				err = exportFolder(layer, child, whole)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replacesLower reports whether a folder of the overlay's upper one was made anew or moved here.
func replacesLower(folder string) bool {
	_, opaque := unix.Lgetxattr(folder, "trusted.overlay.opaque", nil)
	_, moved := unix.Lgetxattr(folder, "trusted.overlay.redirect", nil)
	return opaque == nil || moved == nil
}
