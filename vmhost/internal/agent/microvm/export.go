//go:build linux

package microvm

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// An export sees the root without what is mounted on it, secrets included, and the disk that holds its changes.
const (
	exportRoot  = "/run/export/root"
	exportDisk  = "/run/export/disk"
	exportUpper = exportDisk + "/upper"
)

// notExported belong to one machine. A template keeps those of its source.
var notExported = []string{
	"/dev", "/proc", "/run", "/sys", "/tmp", "/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf",
}

func (*system) Export(to io.Writer) error {
	workload.Kill()
	empty := func() bool { return workload.number("cgroup.events", "populated ") == 0 }
	if err := await("the end of every process", empty); err != nil {
		return err
	}
	if err := trustRoot("").forget(); err != nil {
		return fmt.Errorf("remove the session's certificate authority: %w", err)
	}
	root := mount{source: "/", target: exportRoot, flags: unix.MS_BIND}
	if err := mountAll(root, mount{sessionDisk, exportDisk, "ext4", unix.MS_NOATIME, ""}); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(to, 4*guest.BestData)
	e := exporter{tar: tar.NewWriter(buffered), linked: map[[2]uint64]string{}, buffer: make([]byte, 128<<10)}
	if err := e.folder("/", false); err != nil {
		return err
	}
	if err := e.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

type exporter struct {
	tar    *tar.Writer
	linked map[[2]uint64]string // the first name of each file that has several, by device and inode
	buffer []byte
}

// folder writes what has changed in a folder or, if whole, all that it holds.
func (e *exporter) folder(name string, whole bool) error {
	if !whole && replacesLower(exportUpper+name) {
		whole = true
		if err := e.tar.WriteHeader(&tar.Header{Name: path.Join(name, ".wh..wh..opq")}); err != nil {
			return err
		}
	}
	listed := exportUpper
	if whole {
		listed = exportRoot
	}
	entries, err := os.ReadDir(listed + name)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		child := path.Join(name, entry.Name())
		if slices.Contains(notExported, child) {
			continue
		}
		info, err := os.Lstat(exportRoot + child)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = e.tar.WriteHeader(&tar.Header{Name: path.Join(name, ".wh."+entry.Name())})
		case err == nil && info.Mode()&fs.ModeSocket == 0:
			err = e.entry(child, info.Sys().(*syscall.Stat_t))
			if err == nil && info.IsDir() {
				err = e.folder(child, whole)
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

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

func (e *exporter) entry(name string, stat *syscall.Stat_t) (err error) {
	header := &tar.Header{
		Name: name, Typeflag: tarTypes[stat.Mode&unix.S_IFMT], Mode: int64(stat.Mode & 0o7777),
		Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Sec, 0),
		Devmajor: int64(unix.Major(stat.Rdev)), Devminor: int64(unix.Minor(stat.Rdev)),
		PAXRecords: e.attributes(exportRoot + name),
	}
	if identity := [2]uint64{stat.Dev, stat.Ino}; header.Typeflag == tar.TypeReg && stat.Nlink > 1 {
		if first, seen := e.linked[identity]; seen {
			return e.tar.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: first})
		}
		e.linked[identity] = name
	}
	switch header.Typeflag {
	case tar.TypeReg:
		header.Size = stat.Size
	case tar.TypeSymlink:
		if header.Linkname, err = os.Readlink(exportRoot + name); err != nil {
			return err
		}
	}
	if err := e.tar.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := os.Open(exportRoot + name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyBuffer(e.tar, io.LimitReader(file, header.Size), e.buffer)
	return err
}

// attributes returns a file's extended attributes, as tar records them.
func (e *exporter) attributes(file string) map[string]string {
	n, err := unix.Llistxattr(file, e.buffer)
	if err != nil || n == 0 {
		return nil
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(e.buffer[:n-1]), "\x00") {
		if n, err := unix.Lgetxattr(file, name, e.buffer); err == nil {
			records["SCHILY.xattr."+name] = string(e.buffer[:n])
		}
	}
	return records
}
