package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

// browserScript is one of the tests in web/e2e. Each also fails on a console error,
// a violation of the content security policy or a request to another host.
type browserScript struct {
	file     string
	settings map[string]any
	// favours are what the script may ask for, by printing a name on a line.
	favours map[string]func()
}

// requireBrowser returns the paths of Node.js and Chromium.
func requireBrowser(t *testing.T) (node, chromium string) {
	t.Helper()
	playwright, err := filepath.Abs("../web/node_modules/.bin/playwright-core")
	Must(t, err)
	servers.Require(t, playwright) // `make build` installs it
	return servers.Require(t, "node"), servers.Require(t, "chromium")
}

func (script browserScript) run(t *testing.T, s *Site) {
	t.Helper()
	node, chromium := requireBrowser(t)
	screenshot := filepath.Join("artifacts", t.Name())
	settings := map[string]any{
		"chromium": chromium, "patience": Patience.Milliseconds(), "screenshot": screenshot, "url": s.URL,
		"token": s.Admin,
	}
	maps.Copy(settings, script.settings)
	encoded, err := json.Marshal(settings)
	Must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 4*Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, node, filepath.Join("../web/e2e", script.file), string(encoded))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // Chromium ends when its pipe to Node closes
	var report Transcript
	cmd.Stderr = &report
	answers, err := cmd.StdinPipe()
	Must(t, err)
	requests, err := cmd.StdoutPipe()
	Must(t, err)
	Must(t, cmd.Start())

	for lines := bufio.NewScanner(requests); lines.Scan(); {
		favour := script.favours[lines.Text()]
		if favour == nil {
			t.Fatalf("%s asked for %q, which is not on offer", script.file, lines.Text())
		}
		favour()
		_, err := fmt.Fprintln(answers, "done")
		Must(t, err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%s: %v (screenshots are in e2e/%s-*.png)\n%s", script.file, err, screenshot, &report)
	}
}

func TestBrowserNewcomer(t *testing.T) {
	requireBrowser(t)
	data := t.TempDir()
	roomForOne := []string{"BERTH_CAPACITY_MIB=1024", "BERTH_LIMITS_MEMORY_MIB=1024"}
	server := startUp(t, data, roomForOne...)
	sameAddress := append([]string{"--listen", strings.TrimPrefix(server.URL, "http://")}, roomForOne...)
	var vms []int
	browserScript{
		file:     "newcomer.js",
		settings: map[string]any{"link": server.Link},
		favours: map[string]func(){
			"find the VM": func() {
				if vms = server.Machines(); len(vms) != 1 {
					t.Fatalf("an awake session has the processes %v", vms)
				}
			},
			"see that the VM has ended": func() {
				if Alive(vms[0]) {
					t.Fatal("the page says asleep, but the VM's process is alive")
				}
			},
			"stop berth up":  func() { server.Interrupt(t) },
			"start berth up": func() { startUp(t, data, sameAddress...) },
		},
	}.run(t, server.Site)
}

func TestBrowserPage(t *testing.T) {
	requireBrowser(t)
	s := sharedUp(t).Site
	browserScript{file: "page.js", settings: map[string]any{"session": s.Create(t, protocol.CreateRequest{})}}.run(t, s)
}

func TestBrowserSecondOrigin(t *testing.T) {
	holdPagePort(t)
	requireBrowser(t)
	s := sharedUp(t).Site
	settings := map[string]any{"session": s.Create(t, protocol.CreateRequest{}), "scratch": t.TempDir()}
	browserScript{file: "second-origin.js", settings: settings}.run(t, s)
}
