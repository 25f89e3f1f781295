//go:build linux

package ext4

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const openFolder = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// Unpack gives the empty folder dir the content and the properties of root. The caller may give files away, and
// nothing else uses dir. An attribute of a kind that its file system does not have is left out.
func Unpack(root *File, dir string) error {
	top, err := unix.Open(dir, openFolder, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", dir, err)
	}
	defer unix.Close(top)
	u := unpacker{root: root, top: top, namesLeft: map[*File]int{}, spares: map[*File]string{}}
	u.buffer = make([]byte, copyBlocks*BlockSize)
	u.countNames(root)
	if err := u.fill(top, root); err != nil {
		return err
	}
	return setProperties(top, ".", root)
}

// unpacker works from open folders, since a path may be longer than the kernel takes.
type unpacker struct {
	root   *File
	top    int
	buffer []byte

	namesLeft map[*File]int
	// spares are names in the top folder for files that have more names to come.
	spares    map[*File]string
	lastSpare int
}

func (u *unpacker) countNames(folder *File) {
	for _, e := range folder.Entries {
		u.namesLeft[e.File]++
		u.countNames(e.File)
	}
}

func (u *unpacker) fill(dir int, folder *File) error {
	for _, e := range folder.Entries {
		if err := u.add(dir, e.Name, e.File); err != nil {
			return fmt.Errorf("%.40q: %w", e.Name, err)
		}
	}
	return nil
}

func (u *unpacker) add(dir int, name string, f *File) error {
	u.namesLeft[f]--
	more := u.namesLeft[f] > 0
	spare, made := u.spares[f]
	if made && more {
		return unix.Linkat(u.top, spare, dir, name, 0)
	}
	if made {
		return unix.Renameat(u.top, spare, dir, name)
	}
	if err := u.create(dir, name, f); err != nil {
		return err
	}
	if err := setProperties(dir, name, f); err != nil {
		return err
	}
	if !more {
		return nil
	}
	u.spares[f] = u.spareName()
	return unix.Linkat(dir, name, u.top, u.spares[f], 0)
}

func (u *unpacker) spareName() string {
	for {
		u.lastSpare++
		name := ".link" + strconv.Itoa(u.lastSpare)
		if u.root.child(name) == noFile {
			return name
		}
	}
}

func (u *unpacker) create(dir int, name string, f *File) error {
	switch f.Type() {
	case TypeRegular:
		return u.createRegular(dir, name, f)
	case TypeDir:
		return u.createFolder(dir, name, f)
	case TypeSymlink:
		return unix.Symlinkat(f.Target, dir, name)
	}
	return unix.Mknodat(dir, name, uint32(f.Type()), int(unix.Mkdev(f.Major, f.Minor)))
}

func (u *unpacker) createFolder(parent int, name string, f *File) error {
	if err := unix.Mkdirat(parent, name, 0o700); err != nil {
		return err
	}
	dir, err := unix.Openat(parent, name, openFolder, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return u.fill(dir, f)
}

func (u *unpacker) createRegular(dir int, name string, f *File) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	var written int64
	for _, run := range f.Runs {
		end := min(run.end()*BlockSize, f.Size)
		for offset := run.Block * BlockSize; offset < end; offset = written {
			data := u.buffer[:min(end-offset, int64(len(u.buffer)))]
			if err := readFull(f, data, offset); err != nil {
				return err
			}
			if _, err := file.WriteAt(data, offset); err != nil {
				return err
			}
			written = offset + int64(len(data))
		}
	}
	if written < f.Size {
		return file.Truncate(f.Size)
	}
	return nil
}

// setProperties comes after a folder is filled, so that nothing inherits from it. The owner comes first, since a
// change of owner clears setuid bits and capabilities.
func setProperties(dir int, name string, f *File) error {
	if err := unix.Fchownat(dir, name, int(f.UID), int(f.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("set the owner: %w", err)
	}
	for key, value := range f.Attributes {
		err := unix.Lsetxattr(fmt.Sprintf("/proc/self/fd/%d/%s", dir, name), key, []byte(value), 0)
		if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			return fmt.Errorf("set the attribute %.80q: %w", key, err)
		}
	}
	if f.Type() != TypeSymlink {
		if err := unix.Fchmodat(dir, name, uint32(f.Mode&^TypeMask), 0); err != nil {
			return fmt.Errorf("set the mode: %w", err)
		}
	}
	modified := unix.Timespec{Sec: f.Modified.Unix(), Nsec: int64(f.Modified.Nanosecond())}
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
