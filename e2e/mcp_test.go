package e2e

import (
	"os"
	"os/exec"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

func TestMCPWithTheOfficialTypeScriptClient(t *testing.T) {
	u := sharedUp(t)
	script := exec.CommandContext(t.Context(), servers.Require(t, "node"), "../web/e2e/mcp.js")
	script.Env = append(os.Environ(), "BERTH_URL="+u.url, "BERTH_TOKEN="+u.admin, "BERTH_BINARY="+binary(t))
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
