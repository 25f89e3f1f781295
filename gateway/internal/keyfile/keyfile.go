// Package keyfile reads and creates the text files that hold Berth's secrets.
package keyfile

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol/text"
)

const MinBytes = 32

const (
	maxFileBytes = 64 << 10
	advice       = "`openssl rand -hex 32` prints a good key"
)

// Load returns the file's text without surrounding space.
// That text is the key: hex and base64 are not decoded. No error quotes it.
func Load(path string) ([]byte, error) {
	content, err := text.ReadFile(path, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("read key: %w", err)
	}
	if !utf8.Valid(content) || bytes.ContainsRune(content, 0) {
		return nil, fmt.Errorf("key file %s is not text; %s", path, advice)
	}
	key := bytes.TrimSpace(content)
	if len(key) < MinBytes {
		return nil, fmt.Errorf("key file %s holds %d bytes, but a key needs at least %d; %s",
			path, len(key), MinBytes, advice)
	}
	return key, nil
}

// LoadOrCreate is [Load], but first stores a random key if there is no file.
// It never replaces one, so processes that race all get the winner's key.
func LoadOrCreate(path string) (key []byte, created bool, err error) {
	key, err = Load(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, false, err
	}
	created, err = create(path)
	if err != nil {
		return nil, false, fmt.Errorf("create key file %s: %w", path, err)
	}
	key, err = Load(path)
	return key, created, err
}

// create links a finished file into place, so that nobody reads half a key.
// It reports false if another got there first.
func create(path string) (bool, error) {
	folder := filepath.Dir(path)
	if err := makeFolder(folder); err != nil {
		return false, err
	}
	draft, err := os.CreateTemp(folder, "."+filepath.Base(path)+"-*")
	if err != nil {
		return false, err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()

	random := make([]byte, MinBytes)
	rand.Read(random)
	if _, err := draft.WriteString(hex.EncodeToString(random) + "\n"); err != nil {
		return false, err
	}
	if err := draft.Sync(); err != nil {
		return false, err
	}
	err = os.Link(draft.Name(), path)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	return err == nil, syncFolder(folder)
}

// makeFolder is [os.MkdirAll] whose new folders outlast a power cut.
func makeFolder(folder string) error {
	parent := filepath.Dir(folder)
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) || parent == folder {
		return err
	}
	if err := makeFolder(parent); err != nil {
		return err
	}
	if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(parent)
}

func syncFolder(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync a folder
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// MaxKeys is how many keys one file may hold.
const MaxKeys = 16

// Split returns the keys in content that was loaded from path: one a line, the
// current one first. It passes over blank lines, and no error quotes a key.
func Split(path string, content []byte) ([][]byte, error) {
	var keys [][]byte
	for line := range bytes.Lines(content) {
		key := bytes.TrimSpace(text.Decode(line)) // each line may have been a file of its own, joined with cat
		switch {
		case len(key) == 0:
			continue
		case len(key) < MinBytes:
			return nil, fmt.Errorf("key file %s holds a key on each line, and key %d has %d bytes, "+
				"but needs at least %d; %s", path, len(keys)+1, len(key), MinBytes, advice)
		case len(keys) == MaxKeys:
			return nil, fmt.Errorf("key file %s holds more than %d keys", path, MaxKeys)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// LoadAll is [Load] and then [Split], so it returns at least one key.
func LoadAll(path string) ([][]byte, error) {
	content, err := Load(path)
	if err != nil {
		return nil, err
	}
	return Split(path, content)
}
