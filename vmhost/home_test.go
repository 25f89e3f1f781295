//go:build linux

package vmhost

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyRunsInTheSameFolderAreKnownDead(t *testing.T) {
	open := func(data string) *home {
		h, err := openHome(data)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(h.close)
		return h
	}
	data, copied := t.TempDir(), t.TempDir()
	first := open(data)
	if _, err := openHome(data); err == nil || !strings.Contains(err.Error(), "another berth is running") {
		t.Errorf("opening a folder in use gives %v", err)
	}
	if err := os.CopyFS(copied, os.DirFS(data)); err != nil {
		t.Fatal(err)
	}
	if dead := open(copied).pastIDs; len(dead) > 0 {
		t.Errorf("a copy of the folder takes %v for dead", dead)
	}
	first.close()
	if dead := open(data).pastIDs; !slices.Equal(dead, []string{first.id}) {
		t.Errorf("the run after %s takes %v for dead", first.id, dead)
	}
}
