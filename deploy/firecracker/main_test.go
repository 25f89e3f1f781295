package main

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
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o700))
}

// newArchive lays out its files as Firecracker's releases do. Each holds its own name.
func newArchive(t *testing.T, names ...string) []byte {
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipper)
	for _, name := range names {
		must(t, files.WriteHeader(&tar.Header{Name: "release-" + version + "-x86_64/" + name, Mode: 0o644,
			Size: int64(len(name))}))
		_, err := files.Write([]byte(name))
		must(t, err)
	}
	must(t, files.Close())
	must(t, zipper.Close())
	return archive.Bytes()
}

const (
	firecrackerMember = "firecracker-" + version + "-x86_64"
	jailerMember      = "jailer-" + version + "-x86_64"
)

// firstRun is a host with KVM and no Firecracker, and a server that has the release.
type firstRun struct {
	setup
	archive  []byte
	answer   http.HandlerFunc
	requests atomic.Int32
}

func newFirstRun(t *testing.T) *firstRun {
	home := t.TempDir()
	t.Setenv("PATH", filepath.Join(home, "path"))
	for _, name := range []string{"BERTH_DRIVER", "BERTH_ACCELERATOR", "BERTH_FIRECRACKER"} {
		t.Setenv(name, "")
	}
	r := &firstRun{archive: newArchive(t, "LICENSE", firecrackerMember+".debug", firecrackerMember, jailerMember)}
	r.answer = func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(r.archive) }

	// The real address redirects, too.
	routes := http.NewServeMux()
	routes.Handle("/release.tgz", http.RedirectHandler("/asset", http.StatusFound))
	routes.HandleFunc("/asset", func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		r.answer(w, request)
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)

	r.setup = setup{
		release: release{url: server.URL + "/release.tgz", sha256: fmt.Sprintf("%x", sha256.Sum256(r.archive))},
		kvm:     kvm{device: filepath.Join(home, "kvm"), cpuInfo: filepath.Join(home, "cpuinfo")},
		folder:  filepath.Join(home, "checkout", "bin"),
	}
	write(t, r.kvm.device, "")
	write(t, r.kvm.cpuInfo, "processor\t: 0\nflags\t\t: fpu vmx sse2\nvmx flags\t: ept\n")
	return r
}

// run returns what set-up prints.
func (r *firstRun) run(t *testing.T) string {
	var log strings.Builder
	r.log = &log
	r.installIfUseful(t.Context())
	return log.String()
}

func wantPrograms(t *testing.T, folder string) {
	t.Helper()
	for name, want := range map[string]string{"firecracker": firecrackerMember, "jailer": jailerMember} {
		path, err := exec.LookPath(filepath.Join(folder, name))
		must(t, err)
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
	}
}

func TestFirstRunDownloadsOnce(t *testing.T) {
	for _, flags := range []string{"fpu vmx sse2", "fpu svm"} {
		r := newFirstRun(t)
		write(t, r.kvm.cpuInfo, "flags\t\t: "+flags+"\n")
		r.run(t)
		wantPrograms(t, r.folder)
		if said := r.run(t); said != "" || r.requests.Load() != 1 {
			t.Errorf("a second run said %q, and there were %d requests in all", said, r.requests.Load())
		}
	}
}

func TestFailedDownloadSaysWhyAndInstallsNothing(t *testing.T) {
	for cause, answer := range map[string]func(http.ResponseWriter, []byte){
		"and must have": func(w http.ResponseWriter, _ []byte) {
			_, _ = w.Write(newArchive(t, firecrackerMember, jailerMember))
		},
		"was cut short": func(w http.ResponseWriter, archive []byte) {
			w.Header().Set("Content-Length", strconv.Itoa(len(archive)))
			_, _ = w.Write(archive[:len(archive)/2])
		},
		"404 Not Found": func(w http.ResponseWriter, _ []byte) {
			w.WriteHeader(http.StatusNotFound)
		},
		"larger than 32 MiB": func(w http.ResponseWriter, _ []byte) {
			_, _ = w.Write(make([]byte, maxArchiveBytes+1))
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r := newFirstRun(t)
			r.answer = func(w http.ResponseWriter, _ *http.Request) { answer(w, r.archive) }
			if said := r.run(t); !strings.Contains(said, cause) || !strings.Contains(said, "will run on QEMU") {
				t.Errorf("set-up said %q", said)
			}
			if left, _ := os.ReadDir(r.folder); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}

func TestNothingIsDownloadedWhereItWouldNotBeUsed(t *testing.T) {
	for name, arrange := range map[string]func(*testing.T, *firstRun){
		"no device": func(t *testing.T, r *firstRun) { must(t, os.Remove(r.kvm.device)) },
		"a device with no hardware": func(t *testing.T, r *firstRun) {
			write(t, r.kvm.cpuInfo, "flags\t\t: fpu hypervisor svm_lock\n")
		},
		"on PATH": func(t *testing.T, _ *firstRun) {
			write(t, filepath.Join(os.Getenv("PATH"), "firecracker"), "")
		},
		"beside berth":   func(t *testing.T, r *firstRun) { write(t, filepath.Join(r.folder, "firecracker"), "") },
		"named":          func(t *testing.T, _ *firstRun) { t.Setenv("BERTH_FIRECRACKER", "/opt/firecracker") },
		"another driver": func(t *testing.T, _ *firstRun) { t.Setenv("BERTH_DRIVER", "qemu") },
		"gVisor":         func(t *testing.T, _ *firstRun) { t.Setenv("BERTH_DRIVER", "gvisor") },
		"emulated":       func(t *testing.T, _ *firstRun) { t.Setenv("BERTH_ACCELERATOR", "emulated") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFirstRun(t)
			arrange(t, r)
			if said := r.run(t); said != "" || r.requests.Load() > 0 {
				t.Errorf("set-up said %q, and made %d requests", said, r.requests.Load())
			}
		})
	}
}

func TestMakeInstallBringsFirecrackerAndReplacesNone(t *testing.T) {
	path := os.Getenv("PATH")
	r := newFirstRun(t)
	r.run(t)
	t.Setenv("PATH", path)
	rules, err := filepath.Abs("../firecracker.mk")
	must(t, err)
	prefix := t.TempDir()
	install := func() {
		cmd := exec.CommandContext(t.Context(), "make", "-f", rules, "install", "SHELL=bash", "DESTDIR=",
			"PREFIX="+prefix)
		cmd.Dir = filepath.Dir(r.folder)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		wantPrograms(t, filepath.Join(prefix, "bin"))
	}
	install()
	write(t, filepath.Join(r.folder, "firecracker"), "another version")
	install()
}
