package egress

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/servers"
)

// Sleeping guests trust the certificate that an earlier release made.
func TestAuthorityNeverChanges(t *testing.T) {
	const released = "c201306ef3c871ad35856619ed777dcedf55b730a6af99cde49d55706d4a1d1f"
	if sum := fmt.Sprintf("%x", sha256.Sum256([]byte(testAuthority(1).PEM()))); sum != released {
		t.Errorf("the certificate's sum is now %s", sum)
	}
	if testAuthority(1).key.Equal(testAuthority(2).key) {
		t.Error("two seeds give one key")
	}
	if _, err := NewAuthority(nil); err == nil {
		t.Error("no seed was taken for one")
	}
}

func TestLeavesSatisfyStrictOpenSSL(t *testing.T) {
	openssl := servers.Require(t, "openssl")
	then, dir, long := time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC), t.TempDir(), strings.Repeat("label.", 20)+"test"
	for host, flag := range map[string]string{
		"a.test": "-verify_hostname", long: "-verify_hostname", "127.0.0.1": "-verify_ip",
	} {
		to, _ := parseTarget(host, 443)
		leaf := pem.EncodeToMemory(&pem.Block{
			Type: "CERTIFICATE", Bytes: must(testAuthority(1).leaf(to, then)).Certificate[0],
		})
		for name, text := range map[string][]byte{"leaf.pem": leaf, "ca.pem": []byte(testAuthority(1).PEM())} {
			if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		verify := exec.Command(openssl, "verify", "-x509_strict", "-purpose", "sslserver",
			"-attime", fmt.Sprint(then.Unix()), flag, host, "-CAfile", "ca.pem", "leaf.pem")
		verify.Dir = dir
		if output, err := verify.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", host, err, output)
		}
	}
}
