//go:build linux

package agent

import (
	"errors"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// failingHello is a system whose every hello fails.
type failingHello struct{ System }

func (failingHello) Hello(guest.Hello) error { return errors.ErrUnsupported }

func (failingHello) Account(string) (guest.Account, error) { return thisAccount() }

func TestFailingHelloStillReplacesSecrets(t *testing.T) {
	s, want := secretsIn(t)
	a := &Agent{system: failingHello{}, secrets: s}
	succeed(t, s.replace(guest.Secrets{Files: []guest.SecretFile{secretFile("withdrawn", "1")}}, thisAccount))
	err := a.hello(guest.Hello{Secrets: guest.Secrets{Files: []guest.SecretFile{secretFile("new", "2")}}})
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("the hello ended with %v", err)
	}
	want("new=2:400")
}
