package cli

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func TestAuditFollowShowsEachEventOnceAndAsText(t *testing.T) {
	const both = `{"id":"2","kind":"network.connection","result":"refused","name":"example.com","port":443}`
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		switch after := r.URL.Query().Get("after"); {
		case r.URL.Path == "/v1/sessions/s_1/audit":
			fmt.Fprint(w, `{"events":[{"id":"1","kind":"process.started",`+
				`"subject":"ann","command":"echo \u001b[2J\nhi"},`+both+`]}`)
		case after == "":
			fmt.Fprint(w, "id: 1-0\n\n")
		case after == "1-0":
			fmt.Fprint(w, "id: 1-1\ndata: "+both+"\n\nid: 2-0\ndata: "+
				`{"id":"3","kind":"process.ended","status":"exited","exit_code":0}`+"\n\n")
		default:
			cluster.WriteProblem(w, protocol.ErrForbidden.Errorf("as scripted"))
		}
	})
	code, stdout, _ := runBerth(t, "audit", "s_1", "--follow")
	lines := strings.Split(strings.TrimSpace(stdout), "\n")
	if code != ExitFailure || len(lines) != 4 {
		t.Fatalf("exit %d after\n%s", code, stdout)
	}
	for i, end := range []string{"WHAT", `echo \x1b[2J\nhi`, "refused example.com port 443", "exited 0"} {
		if !strings.HasSuffix(lines[i], end) {
			t.Errorf("%q should end in %q", lines[i], end)
		}
	}
	code, stdout, _ = runBerth(t, "audit", "s_1", "--json")
	if code != 0 || strings.Count(stdout, "\n") != 2 || !strings.HasPrefix(stdout, `{"id":"1"`) {
		t.Errorf("--json: exit %d after\n%s", code, stdout)
	}
	if code, _, stderr := runBerth(t, "audit"); code != exitUsage {
		t.Errorf("with no id: exit %d, %q", code, stderr)
	}
}
