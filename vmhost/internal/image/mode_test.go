package image

import (
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/userns"
)

func TestNamespaceAdviceGivesTheFix(t *testing.T) {
	const other, own = "other:100000:65536\n", "builder:165536:65536\n"
	switchedOff := &userns.Restriction{Cause: "they are off", Fix: "switch them on"}
	for _, test := range []struct {
		subuid, subgid string
		restriction    *userns.Restriction
		want           string
	}{
		{"", "", switchedOff, "`sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 builder`"},
		{other + own, other, nil, "`sudo usermod --add-subgids 165536-231071 builder`"},
		{own, own, switchedOff, "they are off: switch them on"},
		{own, own, nil, "build as root"},
	} {
		got := namespaceAdvice("builder", []byte(test.subuid), []byte(test.subgid), test.restriction)
		if !strings.Contains(got, test.want) {
			t.Errorf("got %q, want %q in it", got, test.want)
		}
	}
}
