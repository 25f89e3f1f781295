package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	// docsIndex has the commands that every page's examples count on.
	docsIndex = "docs/README.md"
	// docsLastPage drains the host and replaces its master key, so nothing can follow it.
	docsLastPage = "docs/guide/operations.md"
	// docsPort is the gateway's in the examples. They are given the real one.
	docsPort = ":7681"
	// endOfStep is printed after each step, to tell their output apart.
	endOfStep = "--- end of a step ---"
)

// docsReader is someone who follows the docs, beside a berth up with its default data folder.
type docsReader struct {
	*Up
	env     []string
	prelude string
}

func TestDocsExamples(t *testing.T) {
	pages := readDocsPages(t)
	reader := newDocsReader(t, pages)
	last := slices.IndexFunc(pages, func(page docsPage) bool { return page.path == docsLastPage })
	if last < 0 {
		t.Fatalf("there is no %s", docsLastPage)
	}
	for _, page := range slices.Concat(pages[:last], pages[last+1:], pages[last:last+1]) {
		if len(page.steps()) > 0 {
			t.Run(strings.ReplaceAll(page.path, "/", "_"), func(t *testing.T) { reader.follow(t, page) })
		}
	}
}

func newDocsReader(t *testing.T, pages []docsPage) *docsReader {
	for _, program := range []string{"bash", "curl", "jq", "openssl", "tar"} {
		servers.Require(t, program)
	}
	checkout, err := filepath.Abs("..")
	Must(t, err)
	python := servers.Require(t, filepath.Join(checkout, ".tools/python/bin/python3"))
	proxy, settings := startDocsOutside(t, pages)

	home := t.TempDir()
	data, config := filepath.Join(home, ".local/share/berth"), filepath.Join(home, "berth.yaml")
	Must(t, os.WriteFile(config, []byte(settings), 0o600))
	// Without this, curl takes a refusal for a success.
	Must(t, os.WriteFile(filepath.Join(home, ".curlrc"), []byte("fail\nshow-error\n"), 0o600))
	reader := &docsReader{Up: startUp(t, data, "--config", config, "BERTH_PACKAGES_MODE=allowed")}
	reader.env = []string{
		"HOME=" + home,
		"PATH=" + filepath.Dir(python) + ":" + os.Getenv("PATH"),
		"http_proxy=" + proxy, "https_proxy=" + proxy, "no_proxy=127.0.0.1,localhost,.localhost",
	}
	for _, page := range pages {
		if page.path == docsIndex {
			reader.prelude = page.steps()[0].commands
		}
	}
	return reader
}

// follow runs a page's examples in one shell, in a new folder, and compares what they print with what it shows.
func (r *docsReader) follow(t *testing.T, page docsPage) {
	r.deleteSessions(t) // those of the page before
	dir := t.TempDir()
	Must(t, os.Mkdir(filepath.Join(dir, "bin"), 0o700))
	Must(t, os.Symlink(Binary(t), filepath.Join(dir, "bin/berth")))
	for _, block := range page.blocks {
		if block.mark == "file" {
			Must(t, os.WriteFile(filepath.Join(dir, block.note), []byte(block.code), 0o600))
		}
	}
	steps := page.steps()
	script := "PATH=$PWD/bin:$PATH\n" + r.prelude
	for _, step := range steps {
		script += step.commands + "echo '" + endOfStep + "'\n"
	}
	port := r.URL[strings.LastIndex(r.URL, ":"):]
	output, err := r.runScript(t, dir, strings.ReplaceAll(script, docsPort, port))

	printed := strings.Split(strings.ReplaceAll(output, port, docsPort), endOfStep+"\n")
	for i, step := range steps {
		if i == len(printed)-1 {
			t.Fatalf("%s:%d:\n%sended the script (%v), after printing:\n%s",
				page.path, step.line, step.commands, err, printed[i])
		}
		if !step.matches(printed[i]) {
			t.Errorf("%s:%d:\n%sprinted:\n%s\nand the page shows:\n%s",
				page.path, step.line, step.commands, printed[i], strings.Join(step.shown, "\n"))
		}
	}
}

// runScript stops at the first command that fails, and returns all that was printed.
func (r *docsReader) runScript(t *testing.T, dir, script string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 8*Patience)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", script)
	shell.Dir = dir
	shell.Env = r.env
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }
	output, err := shell.CombinedOutput()
	return string(output), err
}

func (r *docsReader) deleteSessions(t *testing.T) {
	for session, err := range r.Client.Sessions(Bounded(t), client.ListOptions{}) {
		Must(t, err)
		Must(t, r.Client.DeleteSession(Bounded(t), session.ID))
	}
}
