package harness

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// Into decodes an answer that must have the status.
func (r APIReply) Into(t testing.TB, status int, value any) {
	t.Helper()
	Must(t, json.Unmarshal(r.WantStatus(t, status).Body, value))
}

// E2BStep is a step of a template, as E2B's SDKs send it.
type E2BStep struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash,omitempty"`
}

// E2BBuild is how a build has ended.
type E2BBuild struct {
	Status string
	Reason struct{ Message, Step string }
	Log    string
}

// BuildAsE2B makes the calls of Template.build with an API key, given the bodies of the first and the second.
func (s *Site) BuildAsE2B(t testing.TB, key, create string, start map[string]any) (ended E2BBuild) {
	t.Helper()
	var made struct{ TemplateID, BuildID string }
	s.Ask(t, "", "POST /v3/templates", create, "X-API-Key", key).Into(t, http.StatusAccepted, &made)
	path := "/templates/" + made.TemplateID + "/builds/" + made.BuildID
	body, err := json.Marshal(start)
	Must(t, err)
	s.Ask(t, "", "POST /v2"+path, string(body), "X-API-Key", key).WantStatus(t, http.StatusAccepted)
	var lines []string
	Eventually(t, "the build to end", func() bool {
		var page struct {
			E2BBuild
			Logs []string
		}
		route := fmt.Sprintf("GET %s/status?logsOffset=%d", path, len(lines))
		s.Ask(t, "", route, "", "X-API-Key", key).Into(t, http.StatusOK, &page)
		ended, lines = page.E2BBuild, append(lines, page.Logs...)
		return page.Status != "building" && len(page.Logs) == 0
	})
	ended.Log = strings.Join(lines, "\n")
	return ended
}
