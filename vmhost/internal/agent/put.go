//go:build linux

package agent

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// readPlain returns nothing of a file that could block or never end.
func readPlain(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 4<<20 {
		return ""
	}
	content, _ := os.ReadFile(path)
	return string(content)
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
	file, err := os.CreateTemp(filepath.Dir(path), ".berth-")
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if err = cmp.Or(err, file.Chmod(mode), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// overwrite is [os.WriteFile] without its truncation, unless the file shrinks. Once
// a file has been truncated, ext4 allocates its blocks and writes them when it is closed.
func overwrite(path, content string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if size, _ := file.Seek(0, io.SeekEnd); err == nil && size > int64(len(content)) {
		err = file.Truncate(int64(len(content)))
	}
	return cmp.Or(err, file.Close())
}

// fillFile is putFile for a public file, and cheaper if that is there already, empty.
func fillFile(path, content string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == 0o644 && info.Size() == 0 {
		return appendTo(path, content)
	}
	return putFile(path, content, 0o644)
}
