//go:build linux

package agent

import (
	"cmp"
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
