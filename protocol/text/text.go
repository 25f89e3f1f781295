// Package text turns the bytes of a user's file into UTF-8. It drops a leading byte-order mark, decodes
// UTF-16 that starts with one, and passes everything else through unchanged, line ends included.
package text

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns the text of r.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode returns the text of content, such as a request's body or a variable that was set from a file.
func Decode[T string | []byte](content T) T {
	decoded, _ := io.ReadAll(NewReader(strings.NewReader(string(content)))) // neither reader can fail
	return T(decoded)
}

// ReadFile returns the text of the file at path, and refuses one of more than limit bytes.
// Its errors name the file and quote nothing from it.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("%s is larger than %d KiB", path, limit>>10)
	}
	return Decode(content), nil
}
