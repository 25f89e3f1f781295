package keyfile

import (
	"bytes"
	"fmt"

	"github.com/berth-sh/berth/protocol/text"
)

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
