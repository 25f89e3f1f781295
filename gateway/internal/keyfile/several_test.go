package keyfile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-sh/berth/gateway/internal/keyfile"
)

func TestSeveralKeysAreReadInOrderHoweverTheyWereSaved(t *testing.T) {
	want := fmt.Sprintf("%q", []string{"new " + key, key})
	for name, content := range map[string]string{
		"plain":        "new " + key + "\n" + key + "\n",
		"CRLF":         "new " + key + "\r\n" + key + "\r\n",
		"blank lines":  "\n new " + key + " \n \t\r\n\n\t" + key,
		"joined files": "\ufeffnew " + key + "\r\n\ufeff" + key + "\r\n",
	} {
		if got, err := keyfile.LoadAll(write(t, content)); err != nil || fmt.Sprintf("%q", got) != want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestBadListOfKeysIsRefused(t *testing.T) {
	for content, want := range map[string]string{
		key + "\n\n" + key[:20]:                     "key 2 has 20 bytes",
		strings.Repeat(key+"\n", keyfile.MaxKeys+1): "more than 16 keys",
	} {
		_, err := keyfile.LoadAll(write(t, content))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key[:16]) {
			t.Errorf("got %v; want %q, without the key", err, want)
		}
	}
}
