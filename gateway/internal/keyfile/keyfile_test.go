package keyfile_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/gateway/internal/keyfile"
)

const key = "0123456789abcdef 123456789abcdef"

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLoadIgnoresHowTheFileWasSaved(t *testing.T) {
	for name, content := range map[string]string{
		"bare":      key,
		"CRLF":      key + "\r\n",
		"spaces":    "\n \t" + key + "  \n\n",
		"UTF-8 BOM": "\ufeff " + key + "\n",
		"UTF-16":    "\xff\xfe" + strings.Join(strings.Split(key+"\r\n", ""), "\x00") + "\x00",
	} {
		if got, err := keyfile.Load(write(t, content)); err != nil || string(got) != key {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestBadFileIsRefusedAndLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		"":                               "holds 0 bytes",
		key[:31] + "  \n":                "holds 31 bytes, but a key needs at least 32",
		key + "\xff":                     "is not text",
		key + "\x00":                     "is not text",
		strings.Repeat(key, 2<<10) + " ": "larger than 64 KiB",
	} {
		path := write(t, content)
		_, created, err := keyfile.LoadOrCreate(path)
		if err == nil || created {
			t.Fatalf("%s: accepted", want)
		}
		text := err.Error()
		if !strings.Contains(text, want) || !strings.Contains(text, path) || strings.Contains(text, key[:16]) {
			t.Errorf("got %q; want the path and %q, without the key", text, want)
		}
		if after, _ := os.ReadFile(path); string(after) != content {
			t.Errorf("%s: the file was changed", want)
		}
	}
}

func TestLoadCreatesNothing(t *testing.T) {
	if _, err := keyfile.Load(filepath.Join(t.TempDir(), "key")); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v", err)
	}
}

func TestCreatedKeyIsPrivateRandomAndKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data", "keys", "token")
	first, created, err := keyfile.LoadOrCreate(path)
	if err != nil || !created {
		t.Fatalf("created %t, %v", created, err)
	}
	if raw, err := hex.DecodeString(string(first)); err != nil || len(raw) != 32 {
		t.Errorf("the key is %q", first)
	}
	for name, want := range map[string]fs.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v; want mode %v", name, info, err, want)
		}
	}
	if again, created, err := keyfile.LoadOrCreate(path); err != nil || created || !bytes.Equal(again, first) {
		t.Errorf("second time: %q, created %t, %v", again, created, err)
	}
	if other, _, err := keyfile.LoadOrCreate(path + "2"); err != nil || bytes.Equal(other, first) {
		t.Errorf("another file: %q, %v", other, err)
	}
}

// The package takes no lock, so goroutines race as processes would.
func TestRacingCreatorsAgree(t *testing.T) {
	for range 10 {
		path := filepath.Join(t.TempDir(), "keys", "token")
		var racers sync.WaitGroup
		var keys [8][]byte
		winners := make(chan int, len(keys))
		for i := range keys {
			racers.Go(func() {
				key, created, err := keyfile.LoadOrCreate(path)
				if err != nil {
					t.Error(err)
				}
				keys[i] = key
				if created {
					winners <- i
				}
			})
		}
		racers.Wait()
		for _, key := range keys {
			if !bytes.Equal(key, keys[0]) {
				t.Fatalf("the keys differ: %q", keys)
			}
		}
		if files, _ := os.ReadDir(filepath.Dir(path)); len(winners) != 1 || len(files) != 1 {
			t.Fatalf("%d creators left %v", len(winners), files)
		}
	}
}
