//go:build unix

package cli

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestParseLocation(t *testing.T) {
	for arg, want := range map[string]location{
		"s_1:a:b ": {"s_1", "a:b "}, " s_1:": {"s_1", "."}, "s_1": {"", "s_1"}, "-": {"", "-"}, ":a": {"", ":a"},
		`C:\Users`: {"", `C:\Users`}, "c:/x": {"", "c:/x"}, "./s_1:a": {"", "./s_1:a"}, `\\?\C:\x`: {"", `\\?\C:\x`},
	} {
		if got := parseLocation(arg); got != want {
			t.Errorf("%q is %+v, want %+v", arg, got, want)
		}
	}
}

// serveFiles is a session with a folder "dir", a link to it, and the files "run"
// and "cut". The folder's tar holds these empty entries. It reports each change asked of it.
func serveFiles(t *testing.T, entries ...tar.Header) chan string {
	changes := make(chan string, 4)
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		route, name := path.Base(r.URL.Path), path.Clean(r.URL.Query().Get("path"))
		refuse := func(code protocol.Code) {
			w.WriteHeader(code.Errorf("").Status)
			_ = json.NewEncoder(w).Encode(code.Errorf("as scripted"))
		}
		switch {
		case r.Method != http.MethodGet:
			_, _ = io.Copy(io.Discard, r.Body)
			changes <- strings.TrimSpace(route + " " + name + " " + r.URL.Query().Get("mode"))
			fmt.Fprint(w, "{}")
		case route == "s_1":
			fmt.Fprint(w, "{}")
		case route == "stat" && name == "dir":
			fmt.Fprint(w, `{"type":"folder","mode":"750","name":"../chosen by the guest"}`)
		case route == "stat" && name == "link":
			fmt.Fprint(w, `{"type":"symlink","path":"link","target":"dir"}`)
		case route == "stat":
			refuse(protocol.ErrFileNotFound)
		case route == "archive":
			out := tar.NewWriter(w)
			for _, entry := range entries {
				_ = out.WriteHeader(&entry)
			}
			_ = out.Close()
		case name == "dir":
			refuse(protocol.ErrNotAFile)
		default:
			w.Header().Set(protocol.FileModeHeader, "4751")
			w.Header().Set("Content-Length", map[string]string{"run": "3", "cut": "9"}[name])
			fmt.Fprint(w, "new")
		}
	})
	t.Chdir(t.TempDir())
	return changes
}

func TestUploadNamesItsCopyAsCpDoes(t *testing.T) {
	changes := serveFiles(t)
	if err := errors.Join(os.Mkdir("src", 0o700), os.WriteFile("src/f ", nil, 0o700)); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[[2]string]string{
		{"src/f ", "new"}: "files new 700", {"src/f ", "dir"}: "files dir/f  700",
		{"src/f ", "link"}: "files link/f  700",
		{"src/f ", "new/"}: "files new/f  700", {"-", "new"}: "files new",
		{"src", "new"}: "mkdir new 700, archive new", {"src/", "dir"}: "mkdir dir/src 700, archive dir/src",
		{"src/.", "dir"}: "archive dir",
	} {
		code, _, stderr := runBerthWithInput(t, "input", "cp", args[0], "s_1:"+args[1])
		var got []string
		for len(changes) > 0 {
			got = append(got, <-changes)
		}
		if code != 0 || strings.Join(got, ", ") != want {
			t.Errorf("%q: exit %d, %q, %q", args, code, got, stderr)
		}
	}
}

func TestDownloadNamesItsCopyAsCpDoesAndKeepsModes(t *testing.T) {
	serveFiles(t, tar.Header{Name: "f", Mode: 0o640})
	for _, step := range []struct {
		source, target, made string
		mode                 os.FileMode
	}{
		{"dir", "out", "out", os.ModeDir | 0o750}, {"dir", "out", "out/dir/f", 0o640}, {"dir/.", ".", "f", 0o640},
		{"run", "out", "out/run", 0o751}, {"run", "f", "f", 0o751},
	} {
		code, _, stderr := runBerth(t, "cp", "s_1:"+step.source, step.target)
		if info, err := os.Lstat(step.made); code != 0 || err != nil || info.Mode() != step.mode {
			t.Errorf("%+v: exit %d, %q, %v", step, code, stderr, err)
		}
	}
	code, _, _ := runBerth(t, "cp", "s_1:cut", "out/dir/f")
	left, _ := filepath.Glob("out/dir/*")
	if kept, err := os.ReadFile("out/dir/f"); code != ExitFailure || err != nil || len(kept) != 0 || len(left) != 1 {
		t.Errorf("a cut download: exit %d, leaving %q in %q", code, kept, left)
	}
	if code, stdout, _ := runBerth(t, "cp", "s_1:run", "-"); code != 0 || stdout != "new" {
		t.Errorf("to standard output: exit %d, %q", code, stdout)
	}
}

func TestLinksLeftByOneDownloadDoNotLeadTheNextOutside(t *testing.T) {
	serveFiles(t, tar.Header{Typeflag: tar.TypeSymlink, Name: "dir", Linkname: "../outside"},
		tar.Header{Typeflag: tar.TypeSymlink, Name: "run", Linkname: "../outside/run"})
	if err := os.Mkdir("outside", 0o700); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		source string
		code   int
	}{{"dir", 0}, {"dir", ExitFailure}, {"run", 0}} {
		code, _, stderr := runBerth(t, "cp", "s_1:"+step.source, "out")
		if escaped, _ := os.ReadDir("outside"); code != step.code || len(escaped) > 0 {
			t.Fatalf("%+v: exit %d, %q, wrote %v", step, code, stderr, escaped)
		}
	}
}

func TestDescribeProgress(t *testing.T) {
	known, unknown := describeProgress(1<<20, 4<<20, 2*time.Second), describeProgress(0, -1, time.Second)
	if known != "1.0 MiB of 4.0 MiB (25%), 512 KiB/s" || unknown != "0 B, 0 B/s" {
		t.Fatalf("%q and %q", known, unknown)
	}
}
