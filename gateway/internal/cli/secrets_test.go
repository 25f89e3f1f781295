package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestSecretFileIsNeverCutShort(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(strings.Repeat("k", protocol.MaxSecretBytes)+"\nthe rest"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := parseSecrets([]string{"KEY,from=" + path}); err == nil || !strings.Contains(err.Error(), "more than") {
		t.Errorf("got %v", err)
	}
}

func TestEditNetwork(t *testing.T) {
	for _, c := range []struct{ allow, deny, want string }{
		{"none, c.test", "", "c.test"},
		{"c.test", "A.test.,b.test", "c.test"},
		{"c.test", "a.test", "b.test c.test"},
	} {
		var allow, deny []string
		_ = entriesFlag(&allow).Set(c.allow)
		for _, value := range strings.Fields(c.deny) {
			_ = entriesFlag(&deny).Set(value)
		}
		network, err := editNetwork([]string{"a.test", "b.test"}, allow, deny)
		if err != nil || strings.Join(network.Allow, " ") != c.want {
			t.Errorf("%+v: got %v and %v", c, network, err)
		}
	}
}
