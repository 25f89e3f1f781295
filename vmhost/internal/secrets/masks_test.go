package secrets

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
	p := Set{}.Update(map[string]*protocol.Secret{
		"GIVEN": {Value: "given-value"}, "API": {Value: "old-token", Host: "api.test"},
	}, now)
	p = p.Update(map[string]*protocol.Secret{"GIVEN": nil, "API": {Value: "new-token", Host: "api.test"}}, now)
	for written, want := range map[string]string{
		"1 new-": "1 new-", "2 old-": "2 old-", "3 new-token": "3 *********", "4 given-": "4 ",
		"5 given-value": "5 ***********",
	} {
		if got := p.Masks().Write(new(mask.Stream), []byte(written)); string(got) != want {
			t.Errorf("%q passed as %q, want %q", written, got, want)
		}
	}
}

func TestMessagesHideQuotedAndLowerCaseSecrets(t *testing.T) {
	const password, token = "pa\"ss\\wo\nrd", "ghp_MixedCase"
	set := Set{}.Update(map[string]*protocol.Secret{
		"PASSWORD": {Value: password}, "API": {Value: token, Host: "api.test"},
	}, time.Now())
	got := set.Masks().Text(fmt.Sprintf("no program %q; %s is not allowed", password, strings.ToLower(token)))
	if want := `no program "**************"; ************* is not allowed`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestInheritedValuesOutlastACopysOwn(t *testing.T) {
	parent := NewLive(Set{}, func(mask.Set) {})
	must(t, parent.AddProcess(1, map[string]protocol.Secret{"OWN": {Value: "of one process"}}))
	p := Set{}.Inherit(parent.Set().ForCopies())
	for i := range 2 * maxRetired {
		p = p.Update(map[string]*protocol.Secret{"KEY": {Value: fmt.Sprint("value ", i)}}, time.Now())
	}
	if !masksOutput(p, "of one process") {
		t.Error("the copy's own secrets pushed out its parent's")
	}
	for i := range 2 * maxInherited {
		p = p.Inherit(Inherited{Given: []string{fmt.Sprint("later ", i)}})
	}
	if kept := p.Inherited.Given; len(kept) != maxInherited ||
		kept[maxInherited-1] != fmt.Sprint("later ", 2*maxInherited-1) {
		t.Errorf("%d values are inherited, ending in %q", len(kept), kept[len(kept)-1])
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func masksOutput(p Set, value string) bool {
	return string(p.Masks().Write(new(mask.Stream), []byte(value+"\n"))) == strings.Repeat("*", len(value))+"\n"
}
