package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestVerbsSendWhatTheirFlagsSay(t *testing.T) {
	seen := make(chan string, 1)
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen <- fmt.Sprintf("%s %s%s", r.Method, r.URL.Path, body)
		_, _ = io.WriteString(w, `{"id":"a","state":"running"}`)
	})
	for line, want := range map[string]string{
		"restart a":                       "POST /v1/sessions/a/restart",
		"resume a":                        "POST /v1/sessions/a/resume{}",
		"resume a --from checkpoint":      `POST /v1/sessions/a/resume{"from":"checkpoint"}`,
		"create --on-incompatible wait":   `POST /v1/sessions{"on_incompatible":"wait"}`,
		"create --packages-mib 3":         `POST /v1/sessions{"limits":{"packages_mib":3}}`,
		"update a --on-incompatible boot": `PATCH /v1/sessions/a{"on_incompatible":"boot"}`,
		"update a --network-mib 1 --network-kib-per-second 2 --packages-mib 3": "PATCH /v1/sessions/a" +
			`{"limits":{"network_mib":1,"network_kib_per_second":2,"packages_mib":3}}`,
	} {
		code, _, stderr := runBerth(t, strings.Fields(line)...)
		if code != 0 || stderr != "" {
			t.Fatalf("%s: exit %d, %q", line, code, stderr)
		}
		if got := <-seen; got != want {
			t.Errorf("%s sent %s; want %s", line, got, want)
		}
	}
}

func TestWhatCameBackIsToldOnStandardError(t *testing.T) {
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/b/") {
			http.NotFound(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(protocol.Session{
			ID: "a", State: protocol.StateRunning, Detail: "its files were booted\x1b[2J", KeptSnapshot: "kept-1",
		})
	})
	for _, verb := range []string{"resume", "restart", "rescue"} {
		code, stdout, stderr := runBerth(t, verb, "a", "b")
		if code != ExitFailure || stdout != "a running\n" {
			t.Errorf("%s: exit %d, %q", verb, code, stdout)
		}
		for _, want := range []string{`berth: a: its files were booted\x1b[2J`, "berth create --snapshot kept-1"} {
			if !strings.Contains(stderr, want) {
				t.Errorf("%s said %q, without %q", verb, stderr, want)
			}
		}
	}
}

func TestARefusedUseSaysHowToGetTheSessionBack(t *testing.T) {
	for code, want := range map[protocol.Code]string{
		protocol.ErrSessionCrashed:   "--from checkpoint",
		protocol.ErrSnapshotMismatch: "berth restart ID",
	} {
		serveLocally(t, func(w http.ResponseWriter, _ *http.Request) {
			problem := code.Errorf("as scripted")
			w.WriteHeader(problem.Status)
			_ = json.NewEncoder(w).Encode(problem)
		})
		if _, _, stderr := runBerth(t, "fork", "a"); !strings.Contains(stderr, want) {
			t.Errorf("%s: it said %q", code, stderr)
		}
	}
}

func TestListsMarkAFullDiskAndASnapshotWithoutMemory(t *testing.T) {
	serveLocally(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{
			"hosts": [{"name": "a", "state": "ready", "disk_full": true}, {"name": "b", "state": "ready"}],
			"snapshots": [{"name": "a", "files_only": true}, {"name": "b"}]
		}`)
	})
	for verb, want := range map[string]string{
		"host":     `\na +ready, disk full .*\nb +ready +0`,
		"snapshot": `\na .* files only .*\nb .* files and memory `,
	} {
		if _, table, _ := runBerth(t, verb, "ls"); !regexp.MustCompile(want).MatchString(table) {
			t.Errorf("%s ls printed %q", verb, table)
		}
	}
}
