package image

import (
	"strings"
	"testing"
)

func TestNamespaceAdviceGivesTheFix(t *testing.T) {
	const other, own = "other:100000:65536\n", "builder:165536:65536\n"
	for _, test := range []struct{ subuid, subgid, want string }{
		{"", "", "`sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 builder`"},
		{other + own, other, "`sudo usermod --add-subgids 165536-231071 builder`"},
		{own, own, "user.max_user_namespaces"},
	} {
		got := namespaceAdvice("builder", []byte(test.subuid), []byte(test.subgid))
		if !strings.Contains(got, test.want) {
			t.Errorf("got %q, want %q in it", got, test.want)
		}
	}
}
