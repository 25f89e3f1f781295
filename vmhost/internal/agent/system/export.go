//go:build linux

package system

import (
	"archive/tar"
	"bufio"
	"errors"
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

// ExportRoot is the root without what is mounted on it, secrets included, while a request of a build lasts.
const ExportRoot = "/run/export/root"

// notExported belong to one machine. A template keeps those of its source.
var notExported = []string{
	"/dev", "/proc", "/run", "/sys", "/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf",
	namedMark, rebootProgram,
}

// signOfLifeEvery keeps the host from taking a long search for changes for a hang.
const signOfLifeEvery = 2 * time.Second

// withBareRoot mounts ExportRoot for do. It does not stay, since a step that walks all files would find them twice.
func withBareRoot(do func() error) error {
	if err := Mount("/", ExportRoot, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	// As a peer of the root, it would get what is mounted there meanwhile, and take that with it.
	err := unix.Mount("", ExportRoot, "", unix.MS_PRIVATE, "")
	if err == nil {
		err = do()
	}
	return errors.Join(err, unix.Unmount(ExportRoot, unix.MNT_DETACH))
}

// withoutAuthority keeps the session's certificate authority out of the files while do runs.
func (s *System) withoutAuthority(do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.trust(s.authority)
	s.authority = ""
	if err := trustRoot("").forget(); err != nil {
		return fmt.Errorf("remove the session's certificate authority: %w", err)
	}
	return do()
}

// WriteLayer is [agent.Builder.Export], given a way to find all that differs from the template.
func (s *System) WriteLayer(request guest.Export, to io.Writer, addChanges func(*Layer) error) error {
	Workload.Kill()
	empty := func() bool { return Workload.Number("cgroup.events", "populated ") == 0 }
	if err := Await("the end of every process", empty); err != nil {
		return err
	}
	if err := s.undoStepMounts(); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(to, 4*guest.BestData)
	layer := &Layer{
		tar: tar.NewWriter(buffered), buffered: buffered, withTmp: request.Tmp, known: &s.Known,
		linked: map[[2]uint64]string{}, buffer: make([]byte, 128<<10),
	}
	write := func() error {
		s.Known.begin()
		if err := addChanges(layer); err != nil {
			return err
		}
		return layer.addUnvisited()
	}
	if err := s.withoutAuthority(func() error { return withBareRoot(write) }); err != nil {
		return err
	}
	if err := layer.tar.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// Layer is an OCI layer that is being written. It is told all that differs from the template, a folder before what
// it holds, and leaves out what the host knows.
type Layer struct {
	tar      *tar.Writer
	buffered *bufio.Writer
	flushed  time.Time
	withTmp  bool
	known    *Known
	emptied  string               // the latest folder that this layer has emptied, with a slash
	linked   map[[2]uint64]string // the first name of each file that has several, by device and inode
	buffer   []byte
}

// Takes reports whether a path, whose folder is exported, is too.
func (l *Layer) Takes(name string) bool {
	return !slices.Contains(notExported, name) && (l.withTmp || name != "/tmp")
}

// Remove says that a path is gone.
func (l *Layer) Remove(name string) error {
	if !l.known.note(name, signature{gone: true}) {
		return nil
	}
	return l.tar.WriteHeader(&tar.Header{Name: path.Join(path.Dir(name), ".wh."+path.Base(name))})
}

// Empty says that nothing of what the template has in a folder is left.
func (l *Layer) Empty(folder string) error {
	if !l.known.noteEmptied(folder) {
		return nil
	}
	l.emptied = folder + "/"
	return l.tar.WriteHeader(&tar.Header{Name: path.Join(folder, ".wh..wh..opq")})
}

// Add writes a file as the root has it, or a folder without what it holds.
func (l *Layer) Add(name string, stat *syscall.Stat_t) error {
	if stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
		return nil
	}
	if err := l.ShowLife(); err != nil {
		return err
	}
	now, err := l.known.sign(name, stat, l.buffer)
	if err != nil {
		return err
	}
	changed := l.known.note(name, now)
	if !changed && (l.emptied == "" || !strings.HasPrefix(name, l.emptied)) {
		return nil
	}
	return l.write(name, stat)
}

// ShowLife now and then sends an entry for the root itself, which the host passes over.
func (l *Layer) ShowLife() error {
	if time.Since(l.flushed) < signOfLifeEvery {
		return nil
	}
	l.flushed = time.Now()
	if err := l.tar.WriteHeader(&tar.Header{Name: "./", Typeflag: tar.TypeDir}); err != nil {
		return err
	}
	return l.buffered.Flush()
}

// addUnvisited covers what differed from the template before, and no longer does.
func (l *Layer) addUnvisited() error {
	folders := plainFolders{"/": true}
	for _, name := range l.known.dropUnvisited() {
		if !folders.has(path.Dir(name)) || !l.withTmp && strings.HasPrefix(name+"/", "/tmp/") {
			continue
		}
		var stat syscall.Stat_t
		err := syscall.Lstat(ExportRoot+name, &stat)
		switch {
		case errors.Is(err, syscall.ENOENT), err == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK:
			err = l.Remove(name)
		case err == nil:
			err = l.write(name, &stat)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// plainFolders remembers which paths lead to a folder through no link.
type plainFolders map[string]bool

func (p plainFolders) has(name string) bool {
	plain, known := p[name]
	if !known && p.has(path.Dir(name)) {
		info, err := os.Lstat(ExportRoot + name)
		plain = err == nil && info.IsDir()
	}
	p[name] = plain
	return plain
}

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

func (l *Layer) write(name string, stat *syscall.Stat_t) (err error) {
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

const attributePrefix = "SCHILY.xattr."

// attributes returns a file's extended attributes, as tar records them.
func (l *Layer) attributes(file string) map[string]string {
	n, err := unix.Llistxattr(file, l.buffer)
	if err != nil || n == 0 {
		return nil
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(l.buffer[:n-1]), "\x00") {
		if n, err := unix.Lgetxattr(file, name, l.buffer); err == nil {
			records[attributePrefix+name] = string(l.buffer[:n])
		}
	}
	return records
}
