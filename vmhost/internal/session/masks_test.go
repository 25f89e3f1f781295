//go:build linux

package session

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

func TestOutputNeverWaitsForABrokeredSecret(t *testing.T) {
	now := time.Now()
	p := private{}.update(map[string]*protocol.Secret{"GIVEN": {Value: "given-value"}, "API": {Value: "old-token", Host: "api.test"}}, now)
	p = p.update(map[string]*protocol.Secret{"GIVEN": nil, "API": {Value: "new-token", Host: "api.test"}}, now)
	for written, want := range map[string]string{
		"1 new-": "1 new-", "2 old-": "2 old-", "3 new-token": "3 *********", "4 given-": "4 ", "5 given-value": "5 ***********",
	} {
		if got := p.masks().write(new(mask.Stream), []byte(written)); string(got) != want {
			t.Errorf("%q passed as %q, want %q", written, got, want)
		}
	}
}

func TestMessagesHideQuotedAndLowerCaseSecrets(t *testing.T) {
	const password, token = "pa\"ss\\wo\nrd", "ghp_MixedCase"
	var s Session
	s.setPrivate(private{}.update(map[string]*protocol.Secret{"PASSWORD": {Value: password}, "API": {Value: token, Host: "api.test"}}, time.Now()))
	got := s.Mask(fmt.Sprintf("no program %q; %s is not allowed", password, strings.ToLower(token)))
	if want := `no program "**************"; ************* is not allowed`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
