package fast

import (
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestRecipeAsksForAMicroVM(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	s, _ := c.Gateway(t)
	c.VMHost(t, "plain", onlyGVisor)
	build := func(of, in protocol.Isolation) error {
		recipe := protocol.Recipe{From: "default", Isolation: of}
		return Failure(s.Client.BuildTemplate(Bounded(t), "engine", recipe, client.BuildOptions{Isolation: in}))
	}
	const advice = "needs isolation: microvm"
	WantCode(t, build(gVisor, ""), protocol.ErrInvalidRequest, "can only be microvm")
	WantCode(t, build(microVM, ""), protocol.ErrBuildFailed, advice)

	c.VMHost(t, "emulating", withoutKVM, "BERTH_ACCELERATOR=emulated")
	Must(t, build(microVM, microVM))
	s.CLI(t, "template", "build", "child", "--from", "engine", "--isolation", "microvm")
	for _, name := range []string{"engine", "child"} {
		wantRuntime(t, s, s.Create(t, protocol.CreateRequest{Template: name}), microVM, "emulated")
		wantRefused(t, s, protocol.CreateRequest{Template: name, Isolation: gVisor}, protocol.ErrInvalidRequest, advice)
	}
}
