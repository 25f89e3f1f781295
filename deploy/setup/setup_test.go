//go:build linux && amd64

// Package setup_test runs ../setup.sh on stand-ins for systems that make test-fresh cannot show.
package setup_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	nodeVersion = regexp.MustCompile(`node_version=(\S+)`)
	nodeHash    = regexp.MustCompile(`node_sha256=\w+`)
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A system is a checkout, and a PATH with no Node.js and with an apt that only notes its calls.
type system struct {
	dir    string
	script []byte
	mirror string
}

func newSystem(t *testing.T, offeredNode string) *system {
	t.Helper()
	script, err := os.ReadFile("../setup.sh")
	must(t, err)
	s := &system{dir: t.TempDir(), script: script}
	must(t, os.CopyFS(s.dir, fstest.MapFS{
		"go.mod": {Data: []byte("go 1.26.0\n")}, "deploy/setup.sh": {}, "path/.keep": {},
	}))
	const programs = "awk bash curl cut dirname env grep gzip ln mkdir realpath rm seq sha256sum sort tail tar tee " +
		"tr true uname"
	for name := range strings.FieldsSeq(programs) {
		path, err := exec.LookPath(name)
		if err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
		must(t, err)
		must(t, os.Symlink(path, filepath.Join(s.dir, "path", name)))
	}
	s.program(t, "go", "echo go1.26.0")
	s.program(t, "gcc", "")
	s.program(t, "sudo", `[ "$1" != --prompt ] || shift 2; exec "$@"`)
	s.program(t, "apt-cache", "echo '  Candidate: "+offeredNode+"'")
	s.program(t, "apt-get", `echo "$*" >>apt-calls`)
	s.serveNode(t, http.NotFoundHandler())
	return s
}

func (s *system) program(t *testing.T, name, body string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(s.dir, "path", name), []byte("#!/bin/sh\n"+body+"\n"), 0o755))
}

func (s *system) serveNode(t *testing.T, handler http.Handler) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	s.mirror = server.URL
}

// publishNode serves an archive with the layout of an official release, and returns its hash.
func (s *system) publishNode(t *testing.T) string {
	t.Helper()
	version := string(nodeVersion.FindSubmatch(s.script)[1])
	name := "node-v" + version + "-linux-x64"
	files := fstest.MapFS{}
	for _, program := range []string{"node", "npm", "npx"} {
		files[name+"/bin/"+program] = &fstest.MapFile{Data: []byte("#!/bin/sh\necho v" + version + "\n"), Mode: 0o755}
	}
	for _, folder := range []string{name, name + "/bin"} {
		files[folder] = &fstest.MapFile{Mode: os.ModeDir | 0o755}
	}
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	entries := tar.NewWriter(packed)
	must(t, entries.AddFS(files))
	must(t, entries.Close())
	must(t, packed.Close())
	s.serveNode(t, http.FileServerFS(fstest.MapFS{"v" + version + "/" + name + ".tar.gz": {Data: archive.Bytes()}}))
	return fmt.Sprintf("%x", sha256.Sum256(archive.Bytes()))
}

func (s *system) setUp(t *testing.T) (string, error) {
	t.Helper()
	script := filepath.Join(s.dir, "deploy/setup.sh")
	must(t, os.WriteFile(script, s.script, 0o600))
	cmd := exec.CommandContext(t.Context(), "bash", script, "build")
	cmd.Env = []string{"PATH=" + filepath.Join(s.dir, "path"), "NODEJS_ORG_MIRROR=" + s.mirror}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var progress = regexp.MustCompile(`(?m)^setup: (updating|installing) .*\n`)

// wantFailure checks that set-up says what it is doing, and then fails in one line that has the texts.
func (s *system) wantFailure(t *testing.T, texts ...string) {
	t.Helper()
	output, err := s.setUp(t)
	failure := progress.ReplaceAllString(output, "")
	if err == nil || strings.Count(failure, "\n") != 1 {
		t.Fatalf("got %v, after:\n%s", err, output)
	}
	for _, text := range texts {
		if !strings.Contains(failure, text) {
			t.Errorf("%q lacks %q", failure, text)
		}
	}
}

func (s *system) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(s.dir, name))
	return string(content)
}

func TestNodeComesFromAptWhereThatIsNewEnough(t *testing.T) {
	s := newSystem(t, "18.19.1+dfsg-6ubuntu5")
	output, err := s.setUp(t)
	if calls := s.read("apt-calls"); err != nil || !strings.HasSuffix(calls, " nodejs npm\n") {
		t.Errorf("got %v, after %q and the calls %q", err, output, calls)
	}
}

func TestCompilerAndKernelHeadersComeFromApt(t *testing.T) {
	s := newSystem(t, "18.19.1+dfsg-6ubuntu5")
	must(t, os.Remove(filepath.Join(s.dir, "path/gcc")))
	output, err := s.setUp(t)
	if calls := s.read("apt-calls"); err != nil || !strings.Contains(calls, " gcc linux-libc-dev ") {
		t.Errorf("got %v, after %q and the calls %q", err, output, calls)
	}
}

func TestOldNodeGivesWayToTheOfficialOne(t *testing.T) {
	for _, installed := range []bool{false, true} {
		s := newSystem(t, "12.22.9~dfsg-1ubuntu3.6")
		if installed {
			s.program(t, "node", "echo v12.22.9")
		}
		hash := s.publishNode(t)
		s.script = nodeHash.ReplaceAll(s.script, []byte("node_sha256="+hash))
		output, err := s.setUp(t)
		if err != nil || s.read(".tools/bin/npm") == "" || strings.Contains(s.read("apt-calls"), "nodejs") {
			t.Fatalf("got %v, after %q and the calls %q", err, output, s.read("apt-calls"))
		}
		if output, err := s.setUp(t); err != nil || output != "" {
			t.Errorf("a second run got %v, after %q", err, output)
		}
	}
}

func TestNodeThatIsMissingOrFalseIsNotInstalled(t *testing.T) {
	s := newSystem(t, "12.22.9~dfsg-1ubuntu3.6")
	s.wantFailure(t, "cannot download", "404")
	s.publishNode(t)
	s.wantFailure(t, "is not the official release")
	if left, _ := filepath.Glob(filepath.Join(s.dir, ".tools/node*")); left != nil {
		t.Errorf("it left %q", left)
	}
}

func TestAptFailureGivesItsCauseAndItsLog(t *testing.T) {
	s := newSystem(t, "(none)")
	s.program(t, "apt-get", `seq 1000
case $* in *update) echo 'E: Failed to fetch InRelease' ;; *) echo 'E: Unable to locate package nodejs' ;; esac
echo 'E: So it ends'; exit 100`)
	s.wantFailure(t, "E: Unable to locate package nodejs", "E: Failed to fetch InRelease", ".tools/setup.log")
	if log := s.read(".tools/setup.log"); strings.Count(log, "\n1000\n") != 2 {
		t.Errorf("the log lacks apt's output: %.200q", log)
	}
}
