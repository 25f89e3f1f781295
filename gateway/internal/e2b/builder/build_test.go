package builder

import (
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestAParentsHomeIsNoWorkdirToInherit(t *testing.T) {
	for _, c := range []struct {
		user, workdir string
		want          bool
	}{
		{"user", "/workspace", false},
		{"user", "/home/user", false},
		{"root", "/root", false},
		{"ann:staff", "/home/ann", false},
		{"root", "/home/user", true},
		{"user", "/app", true},
	} {
		parent := &protocol.Template{TemplateContents: protocol.TemplateContents{User: c.user, Workdir: c.workdir}}
		if got := choseWorkdir(parent); got != c.want {
			t.Errorf("for %s in %s it is %v", c.user, c.workdir, got)
		}
	}
}
