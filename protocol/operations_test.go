package protocol

import (
	"errors"
	"strings"
	"testing"
)

func TestPathFillsInIDs(t *testing.T) {
	path, err := OpKillProcess.Path("s_1", "build")
	if err != nil || path != "/v1/sessions/s_1/processes/build/kill" {
		t.Errorf("got %q, %v", path, err)
	}
	for _, ids := range [][]string{{"a"}, {"a", "b", "c"}, {"a", ""}, {"a", ".."}, {"a/b", "c"}, {"{pid}", "c"}} {
		if path, err := OpKillProcess.Path(ids...); !errors.Is(err, ErrInvalidRequest) {
			t.Errorf("%q gave %q, %v", ids, path, err)
		}
	}
}

func TestEveryOperationIsGuarded(t *testing.T) {
	for _, op := range Operations {
		if strings.HasPrefix(op.Pattern, "/v1/") && op.Needs == anyone {
			t.Errorf("%s needs nothing of its caller", op.Name)
		}
		if strings.Contains(op.Pattern, "{id}") != (op.Access != AccessNone) {
			t.Errorf("%s must need access to a session if, and only if, it names one", op.Name)
		}
		if op.Body == BodyUpload && op.Retry {
			t.Errorf("%s may be retried, but a gateway cannot read its body twice", op.Name)
		}
	}
}
