package text

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                            "",
		"a":                           "a",
		"é\r\n":                       "é\r\n",
		"\ufeff":                      "",
		"\ufeffé\r\n":                 "é\r\n",
		"\xff\xfe\xe9\x00\n\x00":      "é\n",
		"\xfe\xff\x00\xe9\x00\n":      "é\n",
		"\xff\xfea\x00b":              "a\ufffd",
		"not UTF-8 \xe9 stays \ufeff": "not UTF-8 \xe9 stays \ufeff",
	} {
		if got := Decode(saved); got != want {
			t.Errorf("Decode(%q) = %q, want %q", saved, got, want)
		}
	}
}

func TestReadFileIsBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if _, err := ReadFile(path, 1024); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	want := strings.Repeat("a", 1022)
	if err := os.WriteFile(path, []byte("\ufeff"+want), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadFile(path, 1025); err != nil || string(got) != want {
		t.Errorf("a file at the limit gave %d bytes, %v", len(got), err)
	}
	if _, err := ReadFile(path, 1024); err == nil || err.Error() != path+" is larger than 1 KiB" {
		t.Errorf("a file over the limit gave %v", err)
	}
}
