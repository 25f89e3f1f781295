//go:build linux

package system

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// sourcesFolder is on the root's disk, where the tmpfs on /run hides it from steps, and no export looks.
const sourcesFolder = ExportRoot + "/run/build-sources/"

// Import implements [agent.Builder].
func (s *System) Import(request guest.Import, from io.Reader) error {
	in := importer{from: tar.NewReader(from), buffer: make([]byte, 128<<10)}
	err := withBareRoot(func() error {
		if request.Source == "" {
			in.folder, in.known = ExportRoot, &s.Known
			return s.withoutAuthority(in.entries)
		}
		in.folder = sourcesFolder + request.Source
		if err := os.RemoveAll(in.folder); err != nil {
			return err
		}
		if err := os.MkdirAll(in.folder, 0o755); err != nil {
			return err
		}
		return in.entries()
	})
	if errors.Is(err, syscall.ENOSPC) {
		return errors.New("the files do not fit on the build's disk; raise limits.disk_mib")
	}
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, from)
	return err
}

type importer struct {
	from   *tar.Reader
	folder string
	known  *Known // or nil, unless the folder is the root
	buffer []byte
}

func (in *importer) entries() error {
	for {
		header, err := in.from.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := path.Clean("/" + header.Name)
		if in.known != nil && belongsToMachine(name) {
			continue
		}
		if err := in.write(in.folder+name, header); err != nil {
			return fmt.Errorf("write %q: %w", name, err)
		}
		if err := in.note(name, header); err != nil {
			return err
		}
	}
}

func belongsToMachine(name string) bool {
	return slices.ContainsFunc(notExported, func(own string) bool { return strings.HasPrefix(name+"/", own+"/") })
}

func (in *importer) note(name string, header *tar.Header) error {
	if in.known == nil {
		return nil
	}
	if header.Typeflag == guest.TypeRemoved {
		in.known.note(name, signature{gone: true})
		return nil
	}
	var stat syscall.Stat_t
	if err := syscall.Lstat(ExportRoot+name, &stat); err != nil {
		return err
	}
	signed, err := in.known.sign(name, &stat, in.buffer)
	in.known.note(name, signed)
	return err
}

func (in *importer) write(file string, header *tar.Header) error {
	old, err := os.Lstat(file)
	keepsFolder := err == nil && old.IsDir() && header.Typeflag == tar.TypeDir
	if err == nil && !keepsFolder {
		if err := os.RemoveAll(file); err != nil {
			return err
		}
	}
	switch {
	case header.Typeflag == guest.TypeRemoved:
		return nil
	case header.Typeflag == tar.TypeLink:
		return os.Link(in.folder+path.Clean("/"+header.Linkname), file)
	case !keepsFolder:
		if err := in.create(file, header); err != nil {
			return err
		}
	}
	return setAttributes(file, header)
}

func (in *importer) create(file string, header *tar.Header) error {
	device := int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)))
	switch header.Typeflag {
	case tar.TypeDir:
		return os.Mkdir(file, 0o700)
	case tar.TypeSymlink:
		return os.Symlink(header.Linkname, file)
	case tar.TypeChar:
		return unix.Mknod(file, unix.S_IFCHR, device)
	case tar.TypeBlock:
		return unix.Mknod(file, unix.S_IFBLK, device)
	case tar.TypeFifo:
		return unix.Mkfifo(file, 0)
	}
	out, err := open(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	defer out.Close()
	_, err = io.CopyBuffer(struct{ io.Writer }{out}, in.from, in.buffer)
	return err
}

// setAttributes sets the owner first, which clears a file's capabilities and its setuid bit.
func setAttributes(file string, header *tar.Header) error {
	if err := os.Lchown(file, header.Uid, header.Gid); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(file, uint32(header.Mode)); err != nil {
			return err
		}
	}
	for key, value := range header.PAXRecords {
		if name, ok := strings.CutPrefix(key, attributePrefix); ok {
			_ = unix.Lsetxattr(file, name, []byte(value), 0) // gVisor keeps few, and the host has them anyway
		}
	}
	modified := unix.Timespec{Sec: header.ModTime.Unix()}
	return unix.UtimesNanoAt(unix.AT_FDCWD, file, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
