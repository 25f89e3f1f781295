package fast

import (
	"os"
	"os/exec"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

func TestMCPWithTheOfficialTypeScriptClient(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	script := exec.CommandContext(t.Context(), servers.Require(t, "node"), "../../web/e2e/mcp.js")
	script.Env = append(os.Environ(), "BERTH_URL="+u.URL, "BERTH_TOKEN="+u.Admin, "BERTH_BINARY="+Binary(t))
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
