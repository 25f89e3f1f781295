//go:build linux

package gvisor

import (
	"crypto/rand"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Export compares the root with the template, since no guest can see gVisor's writable layer by itself.
func (s *sandbox) Export(request guest.Export, to io.Writer) error {
	return s.WriteLayer(request, to, func(layer *system.Layer) error {
		written, err := writableDevice()
		if err != nil {
			return err
		}
		return exporter{layer, s.template, written}.folder("/", true)
	})
}

// writableDevice returns the device that the overlay reports for the files of its writable layer, but for folders.
func writableDevice() (uint64, error) {
	// /run is not exported, and a link takes no room even on a full disk.
	probe := system.ExportRoot + "/run/" + rand.Text()
	if err := os.MkdirAll(path.Dir(probe), 0o755); err != nil {
		return 0, err
	}
	if err := os.Symlink(".", probe); err != nil {
		return 0, err
	}
	var stat syscall.Stat_t
	err := syscall.Lstat(probe, &stat)
	return stat.Dev, err
}

type exporter struct {
	layer    *system.Layer
	template *os.Root
	written  uint64
}

// folder writes what has changed in a folder. inTemplate says whether the template has a folder of that name.
func (e exporter) folder(name string, inTemplate bool) error {
	before := map[string]fs.DirEntry{}
	if inTemplate {
		entries, err := e.listTemplate(name)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			before[entry.Name()] = entry
		}
	}
	entries, err := os.ReadDir(system.ExportRoot + name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		old := before[entry.Name()]
		delete(before, entry.Name())
		if err := e.entry(path.Join(name, entry.Name()), old); err != nil {
			return err
		}
	}
	for gone := range before {
		gone = path.Join(name, gone)
		if !e.layer.Takes(gone) {
			continue
		}
		if err := e.layer.Remove(gone); err != nil {
			return err
		}
	}
	return nil
}

func (e exporter) listTemplate(name string) ([]fs.DirEntry, error) {
	folder, err := e.template.Open("." + name)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.ReadDir(-1)
}

// entry writes a path if it has changed. old is what the template has there, or nil.
func (e exporter) entry(name string, old fs.DirEntry) error {
	if !e.layer.Takes(name) {
		return nil
	}
	if err := e.layer.ShowLife(); err != nil {
		return err
	}
	info, err := os.Lstat(system.ExportRoot + name)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if !info.IsDir() && stat.Dev != e.written {
		return nil
	}
	wasFolder := info.IsDir() && old != nil && old.IsDir()
	if wasFolder && !copiedUp(old, stat) {
		return nil
	}
	if err := e.layer.Add(name, stat); err != nil {
		return err
	}
	if !info.IsDir() {
		return nil
	}
	return e.folder(name, wasFolder)
}

// copiedUp reports whether a folder is in the writable layer, as it is if anything below it has changed. The copy
// gets every time of the template's folder but that of its last change.
func copiedUp(old fs.DirEntry, now *syscall.Stat_t) bool {
	info, err := old.Info()
	return err != nil || info.Sys().(*syscall.Stat_t).Ctim != now.Ctim
}
