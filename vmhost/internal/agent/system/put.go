//go:build linux

package system

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol/archive"
)

// maxPlain bounds a file of the guest's that the agent reads whole.
const maxPlain = 4 << 20

// open is [os.OpenFile] with two system calls in place of five. Each costs a guest of gVisor's about 0.1 ms,
// and a hello opens many files.
func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// readPlain returns nothing of a file that could block or never end.
func readPlain(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxPlain {
		return ""
	}
	file, err := open(path, os.O_RDONLY)
	if err != nil {
		return ""
	}
	defer file.Close()
	content := make([]byte, info.Size())
	n, _ := io.ReadFull(file, content)
	return string(content[:n])
}

// putFile makes path a file with the content, unless it reads so already. It
// replaces a link, and leaves what was there if the disk is full.
func putFile(path, content string, mode fs.FileMode) error {
	if content != "" && readPlain(path) == content {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	folder, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	return archive.Replace(folder, filepath.Base(path), func(draft string) error {
		return archive.WriteNew(folder, draft, strings.NewReader(content), mode)
	})
}

// edit changes a plain file in place, so that it keeps its owner, mode and links, or makes it.
// A full disk leaves it as it was.
func edit(path string, change func(content string) string) error {
	file, err := open(path, os.O_RDWR|os.O_CREATE|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > maxPlain {
		return fmt.Errorf("%s is not a plain file of at most %d bytes", path, maxPlain)
	}
	before := make([]byte, info.Size())
	if _, err := io.ReadFull(file, before); err != nil {
		return err
	}
	after := change(string(before))
	if after == string(before) {
		return nil
	}
	// Only growth needs room, so it comes first.
	kept := min(len(before), len(after))
	if _, err := file.WriteAt([]byte(after[kept:]), int64(kept)); err != nil {
		return errors.Join(err, file.Truncate(info.Size()))
	}
	if _, err := file.WriteAt([]byte(after[:kept]), 0); err != nil {
		return err
	}
	// Once a file has been truncated, ext4 allocates its blocks and writes them when it is closed.
	if len(after) < len(before) {
		return file.Truncate(int64(len(after)))
	}
	return nil
}

// fillFile is putFile for a public file, and cheaper if that is there already, empty.
func fillFile(path, content string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == 0o644 && info.Size() == 0 {
		return appendTo(path, content)
	}
	return putFile(path, content, 0o644)
}

// appendTo adds all of the text or none, since half a certificate would spoil a whole bundle.
func appendTo(path, text string) error {
	file, err := open(path, os.O_WRONLY|os.O_APPEND)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if _, err = file.WriteString(text); err != nil {
		_ = file.Truncate(info.Size())
	}
	return err
}
