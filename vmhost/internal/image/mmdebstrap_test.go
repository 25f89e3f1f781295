package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"
)

// runScript runs an installer whose program is the given shell script.
func runScript(ctx context.Context, t *testing.T, script string, consume func(io.Reader) error) error {
	t.Helper()
	dir := t.TempDir()
	mirror := archive{repositories: []repository{{uri: "http://mirror.test"}}}
	in := installer{program: filepath.Join(dir, "mmdebstrap"), archive: mirror}
	must(t, os.WriteFile(in.program, []byte("#!/bin/sh\n"+script), 0o700))
	lock, err := os.Create(filepath.Join(dir, lockFile))
	must(t, err)
	defer lock.Close()
	return in.run(ctx, job{lock: lock, log: filepath.Join(dir, logFile), step: func(string) {}}, dir, consume)
}

func TestFailureQuotesTheInstallerNotTheTornTar(t *testing.T) {
	err := runScript(t.Context(), t, `echo "E: cannot use $(cut -d " " -f 3,4)" >&2; exit 25`, func(io.Reader) error {
		return io.ErrUnexpectedEOF
	})
	wantError(t, err, "cannot use http://mirror.test trixie (mmdebstrap: exit status 25;")
}

func TestFailureIsOneShortLineThatNamesTheLog(t *testing.T) {
	const script = `seq -f %0200.0f 100 >&2; echo "E: no luck" >&2; exit 1`
	err := runScript(t.Context(), t, script, func(io.Reader) error { return nil })
	oneLine := regexp.MustCompile(`^no luck \(mmdebstrap: exit status 1; its log is (.*)\)$`)
	match := oneLine.FindStringSubmatch(fmt.Sprint(err))
	if match == nil {
		t.Fatalf("got %v", err)
	}
	log, err := os.ReadFile(match[1])
	must(t, err)
	if lines := bytes.Count(log, []byte("\n")); lines != 101 {
		t.Errorf("the log has %d lines of 101", lines)
	}
}

// Beside the lock, there may be descriptors that this process inherited, such as make's.
func TestInstallerHasTheLowDescriptorsToItself(t *testing.T) {
	inheritable, err := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	must(t, err)
	defer unix.Close(inheritable)
	const script = `for fd in 3 4 5 6 7 8 9; do [ ! -L /proc/$$/fd/$fd ] || echo $fd; done`
	must(t, runScript(t.Context(), t, script, func(r io.Reader) error {
		open, err := io.ReadAll(r)
		if len(open) > 0 {
			t.Errorf("it inherited %q", open)
		}
		return err
	}))
}

// The child holds the output open, so run returns only once it is dead.
func TestCancellingAndOrphaningStopEveryChild(t *testing.T) {
	const stubborn = "trap '' TERM; sleep 3600 & "
	ctx, cancel := context.WithCancel(t.Context())
	err := runScript(ctx, t, stubborn+"echo; wait", func(r io.Reader) error {
		defer cancel()
		_, err := r.Read(make([]byte, 1))
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	err = runScript(t.Context(), t, stubborn+"kill -TERM $PPID; wait", func(io.Reader) error { return nil })
	wantError(t, err, "signal: killed")
}
