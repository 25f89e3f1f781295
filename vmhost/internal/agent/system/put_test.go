//go:build linux

package system

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWritesInPlaceLeaveOnlyTheNewContent(t *testing.T) {
	overwrite := func(path, content string) error { return edit(path, func(string) string { return content }) }
	writers := map[string]func(path, content string) error{"edit": overwrite, "fillFile": fillFile}
	for name, write := range writers {
		for _, before := range []string{"missing", "", "short", "longer than what follows"} {
			path := filepath.Join(t.TempDir(), "file")
			if before != "missing" {
				if err := putFile(path, before, 0o644); err != nil {
					t.Fatal(err)
				}
			}
			err := write(path, "the content")
			if got, _ := os.ReadFile(path); err != nil || string(got) != "the content" {
				t.Errorf("%s over %q left %q, with the error %v", name, before, got, err)
			}
		}
	}
}
