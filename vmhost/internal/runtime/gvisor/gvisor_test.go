//go:build linux

package gvisor

import (
	"cmp"
	"os"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/runtime/runtimetest"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func builtPrograms() string { return cmp.Or(os.Getenv("BERTH_GVISOR"), "../../../../bin/gvisor") }

func newRuntime(t *testing.T, programs string) *Runtime {
	t.Helper()
	agent, err := template.Agent()
	var rt *Runtime
	if err == nil {
		rt, err = New(t.Context(), Options{Programs: programs, Agent: agent})
	}
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	must(t, err)
	return rt
}

func TestRuntime(t *testing.T) { runtimetest.Run(t, newRuntime(t, builtPrograms())) }
