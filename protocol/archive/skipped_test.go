package archive

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
)

// shrinking empties a file once some of it has been written.
type shrinking struct {
	bytes.Buffer
	path string
}

func (s *shrinking) Write(p []byte) (int, error) {
	if s.Len() > 64<<10 {
		_ = os.Truncate(s.path, 0)
	}
	return s.Buffer.Write(p)
}

func TestATarThatLacksSomethingIsWholeAndSaysSo(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func() *os.Root {
		root, err := os.OpenRoot(t.TempDir())
		check(err)
		t.Cleanup(func() { _ = root.Close() })
		return root
	}
	source := open()
	check(source.WriteFile(skippedName, []byte("only a namesake"), 0o644))
	check(source.WriteFile("log", make([]byte, 1<<20), 0o644))
	check(source.WriteFile("rest", []byte("whole"), 0o644))
	options := Options{Skipped: &protocol.SkippedFiles{}}
	options.Skip = func(name string, why error) error {
		options.Skipped.Skip(filetree.Skipped("/"+name, why))
		return nil
	}
	packed := &shrinking{path: filepath.Join(source.Name(), "log")}
	check(PackWith(source, packed, options))

	target := open()
	var copied bytes.Buffer
	for _, err := range []error{
		Unpack(target, bytes.NewReader(packed.Bytes()), 2<<20), Copy(&copied, bytes.NewReader(packed.Bytes())),
	} {
		if !errors.Is(err, protocol.ErrConflict) || !strings.Contains(err.Error(), `"/log": "it shrank`) {
			t.Errorf("got %v", err)
		}
	}
	for name, want := range map[string]string{skippedName: "only a namesake", "rest": "whole"} {
		if got, err := target.ReadFile(name); string(got) != want {
			t.Errorf("%s has %q, %v", name, got, err)
		}
	}
	if !bytes.Equal(copied.Bytes(), packed.Bytes()) {
		t.Error("the copy differs")
	}
	tar := exec.CommandContext(t.Context(), "tar", "-t")
	tar.Stdin = &copied
	output, err := tar.CombinedOutput()
	if err != nil || !strings.HasSuffix(string(output), "rest\n"+skippedName+"\n") {
		t.Errorf("tar printed %q, %v", output, err)
	}
}
