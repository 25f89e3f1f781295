package image

import (
	"archive/tar"
	"bytes"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

const modulesFolder = "/lib/modules"

// withModules returns a copy of the tree in which the modules are those of a kernel, and can be loaded.
// source describes the image that the tree was loaded from.
func (t *Tree) withModules(boot Boot, source Info) (*Tree, error) {
	t = t.Clone()
	if source.Kernel != boot.Release && !source.OwnKernel {
		if folder, err := t.walk(modulesFolder, false); err == nil {
			delete(folder.children, source.Kernel)
		}
	}
	if len(boot.loadable) == 0 || !t.tryFolder(path.Join(modulesFolder, boot.Release)) {
		return t, nil
	}
	// An index that is there may be one that a step has made, with modules of its own.
	// But a parent that has only some of the kernel's modules has an index of only those.
	replace := source.Kernel == boot.Release && !t.hasAll(boot.loadable)
	err := eachEntry(bytes.NewReader(boot.loadable), func(header *tar.Header, content io.Reader) error {
		if t.Has(header.Name) && !replace {
			return nil
		}
		return t.addEntry(header, content, false, nil)
	})
	if err != nil {
		return nil, err
	}
	return t, t.addModprobe()
}

// hasAll reports whether the tree has every path of a tar.
func (t *Tree) hasAll(files []byte) bool {
	err := eachEntry(bytes.NewReader(files), func(header *tar.Header, _ io.Reader) error {
		_, err := t.walk(header.Name, false)
		return err
	})
	return err == nil
}

// addModprobe lets the agent stand in where the kernel would find no program to load its modules with.
// A package that brings one replaces the link.
func (t *Tree) addModprobe() error {
	if t.Has(devices.Modprobe) || !t.tryFolder(path.Dir(devices.Modprobe)) {
		return nil
	}
	link := &tar.Header{Name: devices.Modprobe, Typeflag: tar.TypeSymlink, Mode: 0o777, Linkname: "/proc/1/exe"}
	elsewhere := []string{"/usr/sbin/modprobe", "/usr/bin/modprobe", "/bin/modprobe"}
	if found := slices.IndexFunc(elsewhere, t.Has); found >= 0 {
		link.Linkname = elsewhere[found]
	}
	return t.addEntry(link, strings.NewReader(""), false, nil)
}

// tryFolder makes a folder unless the image has something else in its way, which then stays.
func (t *Tree) tryFolder(name string) (made bool) {
	_, err := t.walk(name, true)
	return err == nil
}
