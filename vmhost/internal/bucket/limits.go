package bucket

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

// MaxObjectBytes is the size of the largest object that a Bucket writes or reads.
const MaxObjectBytes = 64 << 20

const (
	maxKeyBytes     = 500 // a URL's prefix and a key together fit S3's 1,024
	maxSegmentBytes = 255 // a file name
)

var errTooLarge = fmt.Errorf("an object may hold at most %d MiB", MaxObjectBytes>>20)

func checkKey(key string) error {
	if len(key) > maxKeyBytes {
		return fmt.Errorf("invalid key: it is longer than %d bytes", maxKeyBytes)
	}
	for segment := range strings.SplitSeq(key, "/") {
		switch {
		case segment == "" || segment[0] == '.':
			return errors.New("invalid key: a segment is empty or starts with '.'")
		case len(segment) > maxSegmentBytes:
			return fmt.Errorf("invalid key: a segment is longer than %d bytes", maxSegmentBytes)
		case strings.ContainsFunc(segment, invalidInKey):
			return errors.New("invalid key: only letters, digits, '_', '-', '.' and '/' are allowed")
		}
	}
	return nil
}

func invalidInKey(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && r != '_' && r != '-' && r != '.'
}

func (r request) check() error {
	if r.size > MaxObjectBytes {
		return errTooLarge
	}
	if r.verb != "list" {
		return checkKey(r.key)
	}
	folder, ok := strings.CutSuffix(r.key, "/")
	if !ok {
		return errors.New("invalid prefix: it must end in '/'")
	}
	if r.limit < 1 {
		return errors.New("invalid limit: it must be at least 1")
	}
	if err := checkKey(folder); err != nil || r.after == "" {
		return err
	}
	return checkKey(r.after)
}

// readObject reads an object of the given size, or of any allowed size if that is negative.
func readObject(r io.Reader, size int64) ([]byte, error) {
	if size > MaxObjectBytes {
		return nil, errTooLarge
	}
	if size >= 0 {
		data := make([]byte, size)
		_, err := io.ReadFull(r, data)
		return data, err
	}
	data, err := io.ReadAll(io.LimitReader(r, MaxObjectBytes+1))
	if len(data) > MaxObjectBytes {
		return nil, errTooLarge
	}
	return data, err
}
