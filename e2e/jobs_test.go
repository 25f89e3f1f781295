package e2e

import (
	"regexp"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// These tests do everyday work with real projects, which they install from the public registries.

func upWithRegistries(t *testing.T) *Up {
	return startUp(t, t.TempDir(), "BERTH_PACKAGES_MODE=allowed")
}

func TestJobViteReloadsThroughAPreview(t *testing.T) {
	requireBrowser(t)
	b := upWithRegistries(t).NewBox(t, protocol.CreateRequest{})
	// The template's own list has ranges, and a linter that this does not need.
	b.Want(t, `npm create -y vite@9.4.1 app -- --template react --no-interactive >log && cd app &&
		npm pkg delete devDependencies &&
		npm install --no-audit vite@8.4.6 @vitejs/plugin-react@6.4.0 react@19.3.1 react-dom@19.3.1 >log`, "")
	link := serveInPreview(t, b, Job{Command: "npm run dev", Cwd: "app"}, 5173)

	browserScript{file: "vite.js", settings: map[string]any{"link": link}, favours: map[string]func(){
		"edit the app": func() {
			const path = "app/src/App.jsx"
			heading := regexp.MustCompile(`<h1>.*</h1>`)
			edited := heading.ReplaceAllString(b.Get(t, path), "<h1>Edited through the API</h1>")
			Must(t, b.Put(t, path, edited))
		},
	}}.run(t, b.Site)
}

func serveInPreview(t *testing.T, b Box, server Job, port int) (link string) {
	t.Helper()
	b.Begin(t, server)
	Must(t, b.Client.WaitForPort(Bounded(t), b.ID, port, Patience/2))
	preview, err := b.Client.CreatePreview(Bounded(t), b.ID, protocol.PreviewRequest{Port: port})
	Must(t, err)
	return preview.URL
}

func TestJobPytestRunsInParallel(t *testing.T) {
	b := upWithRegistries(t).NewBox(t, protocol.CreateRequest{})
	b.Want(t, `uv venv -q && uv pip install -q pytest==8.4.2 pytest-xdist==3.8.0 freezegun==1.5.5 &&
		curl -sSfL https://pypi.org/simple/itsdangerous/ | grep -o 'https://[^"#]*-2.2.0.tar.gz' | head -1 >url &&
		curl -sSfL $(cat url) | tar xz --strip-components 1`, "")
	b.Want(t, `PYTHONPATH=src .venv/bin/pytest -n 2 >log; grep -Eo '^2 workers|[0-9]+ (passed|failed|error)' log`,
		"2 workers\n297 passed")
}
