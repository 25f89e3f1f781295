//go:build linux

package system

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// ExportRoot is the root without what is mounted on it, secrets included, while an export lasts.
const ExportRoot = "/run/export/root"

// notExported belong to one machine. A template keeps those of its source.
var notExported = []string{
	"/dev", "/proc", "/run", "/sys", "/tmp", "/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf",
	rebootProgram,
}

// Exported reports whether a path, whose folder is exported, is too.
func Exported(name string) bool { return !slices.Contains(notExported, name) }

// Export is [agent.System.Export], given a way to find what has changed.
func Export(to io.Writer, addChanges func(*Layer) error) error {
	Workload.Kill()
	empty := func() bool { return Workload.Number("cgroup.events", "populated ") == 0 }
	if err := Await("the end of every process", empty); err != nil {
		return err
	}
	if err := trustRoot("").forget(); err != nil {
		return fmt.Errorf("remove the session's certificate authority: %w", err)
	}
	if err := Mount("/", ExportRoot, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(to, 4*guest.BestData)
	layer := &Layer{tar: tar.NewWriter(buffered), linked: map[[2]uint64]string{}, buffer: make([]byte, 128<<10)}
	if err := addChanges(layer); err != nil {
		return err
	}
	if err := layer.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// Layer is an OCI layer that is being written.
type Layer struct {
	tar    *tar.Writer
	linked map[[2]uint64]string // the first name of each file that has several, by device and inode
	buffer []byte
}

// Remove says that a path is gone.
func (l *Layer) Remove(name string) error {
	return l.tar.WriteHeader(&tar.Header{Name: path.Join(path.Dir(name), ".wh."+path.Base(name))})
}

// Empty says that nothing of what a folder held is left.
func (l *Layer) Empty(folder string) error {
	return l.tar.WriteHeader(&tar.Header{Name: path.Join(folder, ".wh..wh..opq")})
}

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

// Add writes a file as the root has it, or a folder without what it holds.
func (l *Layer) Add(name string, stat *syscall.Stat_t) (err error) {
	if stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
		return nil
	}
	header := &tar.Header{
		Name: name, Typeflag: tarTypes[stat.Mode&unix.S_IFMT], Mode: int64(stat.Mode & 0o7777),
		Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Sec, 0),
		Devmajor: int64(unix.Major(stat.Rdev)), Devminor: int64(unix.Minor(stat.Rdev)),
		PAXRecords: l.attributes(ExportRoot + name),
	}
	if identity := [2]uint64{stat.Dev, stat.Ino}; header.Typeflag == tar.TypeReg && stat.Nlink > 1 {
		if first, seen := l.linked[identity]; seen {
			return l.tar.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: first})
		}
		l.linked[identity] = name
	}
	switch header.Typeflag {
	case tar.TypeReg:
		header.Size = stat.Size
	case tar.TypeSymlink:
		if header.Linkname, err = os.Readlink(ExportRoot + name); err != nil {
			return err
		}
	}
	if err := l.tar.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := os.Open(ExportRoot + name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyBuffer(l.tar, io.LimitReader(file, header.Size), l.buffer)
	return err
}

// attributes returns a file's extended attributes, as tar records them.
func (l *Layer) attributes(file string) map[string]string {
	n, err := unix.Llistxattr(file, l.buffer)
	if err != nil || n == 0 {
		return nil
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(l.buffer[:n-1]), "\x00") {
		if n, err := unix.Lgetxattr(file, name, l.buffer); err == nil {
			records["SCHILY.xattr."+name] = string(l.buffer[:n])
		}
	}
	return records
}
