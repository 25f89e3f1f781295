// Package harness is what end-to-end tests do as Berth's users: with the built binary and real machines in
// package e2e, and all in one process in package fast. Only tests import it, and with a dot.
package harness

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Patience bounds every wait. Tests wait for events, so it costs nothing unless one fails.
var Patience = 90 * time.Second

func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// Bounded returns the context for one step of a test.
func Bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

func Duration(d time.Duration) *protocol.Duration { return new(protocol.Duration(d)) }

func ReadWhole(t testing.TB, body io.ReadCloser, err error) string {
	t.Helper()
	Must(t, err)
	defer body.Close()
	data, err := io.ReadAll(body)
	Must(t, err)
	return string(data)
}

func WantCode(t testing.TB, err error, code protocol.Code, mentions string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), mentions) {
		t.Fatalf("got %v, want %s that mentions %q", err, code, mentions)
	}
}

// Failure drops the value of a call that is meant to fail.
func Failure[T any](_ T, err error) error { return err }

func BytesBelow(t *testing.T, folder string) (total int64) {
	Must(t, filepath.WalkDir(folder, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil // objects come and go
	}))
	return total
}
