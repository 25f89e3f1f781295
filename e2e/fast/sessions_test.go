package fast

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestSessionsRefuseBadRequests(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	sh, path := u.OpenShell(t, id, "main"), "/v1/sessions/"+id
	const create, invalid, limit = "POST /v1/sessions", protocol.ErrInvalidRequest, protocol.ErrLimitExceeded
	for _, c := range []struct {
		route, body string
		code        protocol.Code
		mention     string
	}{
		{create, `{"template": `, invalid, ""},
		{create, `[]`, invalid, "object"},
		{create, `{} {}`, invalid, "more"},
		{create, "\x00\xff", invalid, ""},
		{create, `{"env": ` + strings.Repeat("[", 100_000), invalid, ""},
		{create, `{"idle_timout": 5}`, invalid, "idle_timout"},
		{create, `{"idle_timeout": "soon"}`, invalid, "soon"},
		{create, `{"idle_timeout": -1}`, invalid, ""},
		{create, `{"limits": {"vcpus": "two"}}`, invalid, "limits.vcpus"},
		{create, `{"limits": {"memory_mib": -1}}`, limit, "memory_mib"},
		{create, `{"limits": {"vcpus": 1000}}`, limit, "vcpus"},
		{create, `{"env": {"A=B": ""}}`, invalid, "A=B"},
		{create, `{"template": "../default"}`, protocol.ErrInvalidRequest, "../default"},
		{create, strings.Repeat(" ", protocol.MaxBodyBytes+1), protocol.ErrTooLarge, "1048576"},
		{"PATCH " + path, `{"metadata": {"a b": "c"}}`, invalid, "a b"},
		{"PATCH " + path, `{"idle_timeout": 1, "metadata": {"a": "` + strings.Repeat("x", 513) + `"}}`, limit, "512"},
		{"POST " + path + "/processes", `{}`, invalid, "command"},
		{
			"POST " + path +
				"/processes", `{"argv": ["no-such-program"]}`, protocol.ErrProgramNotFound, "no-such-program",
		},
		{"POST " + path + "/processes", `{"argv": ["true"], "cwd": "/no/where"}`, protocol.ErrCwdNotFound, "/no/where"},
		{"POST " + path + "/processes", `{"argv": ["true"], "user": "noone"}`, protocol.ErrUserNotFound, "noone"},
		{"POST " + path + "/processes/main/resize", `{"cols": 0, "rows": 0}`, invalid, "cols"},
		{"POST " + path + "/processes/main/signal", `{"signal": "NOPE"}`, invalid, "NOPE"},
		{"POST " + path + "/tokens", `{"scope": "admin"}`, invalid, "admin"},
		{"GET " + path + "/processes/none", "", protocol.ErrProcessNotFound, "none"},
		{"GET " + path + "/processes/main?generation=7", "", protocol.ErrGenerationChanged, "7"},
		{"GET " + path + "/socket", "", invalid, "WebSocket"},
		{"GET /v1/sessions/..%2F" + id, "", protocol.ErrSessionNotFound, ""},
		{"GET /v1/sessions?limit=0", "", invalid, "limit"},
		{"GET /v1/sessions?state=tired", "", invalid, "tired"},
		{"GET /v1/sessions?cursor=../x", "", invalid, "cursor"},
		{"PUT " + path, "", protocol.ErrMethodNotAllowed, "PUT"},
		{"GET /v2/sessions", "", protocol.ErrRouteNotFound, "/v2/sessions"},
	} {
		problem := u.Ask(t, u.Admin, c.route, c.body).WantProblem(t, c.code, c.mention)
		if strings.Contains(c.route, path) && c.code != protocol.ErrMethodNotAllowed && problem.SessionID != id {
			t.Errorf("%s: the problem names the session %q", c.route, problem.SessionID)
		}
	}
	u.Ask(t, u.Admin, create, "", "Idempotency-Key", strings.Repeat("k", 257)).WantProblem(t, invalid, "256")
	u.Ask(t, u.Admin, "PATCH "+path, "\uFEFF {\"job_timeout\": 90}\r\n").WantStatus(t, http.StatusOK)

	got := u.Session(t, id)
	if got.IdleTimeout != 0 || got.JobTimeout.Std() != 90*time.Second || len(got.Metadata) > 0 {
		t.Errorf("the session is now %+v", got)
	}
	WantMachines(t, 1, u.Daemon)
	sh.Want("echo undisturbed", "undisturbed")
	sh.WantSameSocket()
}

func TestSessionsCreateAndDeleteOnce(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	key := fmt.Sprint("key ", time.Now().UnixNano())
	locations := u.AtOnce(t, 6, "POST /v1/sessions", http.Header{"Idempotency-Key": {key}})
	if len(locations) != 1 {
		t.Fatalf("one key made %v", locations)
	}
	path := locations[0]
	WantMachines(t, 1, u.Daemon)
	again := func(token, body string) APIReply {
		return u.Ask(t, token, "POST /v1/sessions", body, "Idempotency-Key", key)
	}
	again(u.Admin, `{"idle_timeout": 5}`).WantProblem(t, protocol.ErrConflict)

	u.AtOnce(t, 3, "POST "+path+"/pause", nil)
	if got := again(u.Admin, "{}").WantStatus(t, http.StatusCreated).Header.Get("Location"); got != path {
		t.Errorf("asleep, the key gives %s, not %s", got, path)
	}
	WantMachines(t, 0, u.Daemon)

	others := again(u.Token(t, "--sub", "other"), "").WantStatus(t, http.StatusCreated).Header.Get("Location")
	if others == path {
		t.Error("another subject's key found this session")
	}
	for _, path := range []string{path, others} {
		u.AtOnce(t, 4, "DELETE "+path, nil)
		u.Ask(t, u.Admin, "DELETE "+path, "").WantStatus(t, http.StatusNoContent)
		if got := u.Session(t, strings.TrimPrefix(path, "/v1/sessions/")); got.State != protocol.StateTerminated ||
			got.Reason != protocol.ReasonDeleted {
			t.Errorf("a deleted session is %s (%s)", got.State, got.Reason)
		}
		for _, route := range []string{
			"PATCH " + path, "POST " + path + "/pause", "POST " + path + "/resume", "POST " + path + "/tokens",
		} {
			u.Ask(t, u.Admin, route, "").WantProblem(t, protocol.ErrSessionDeleted)
		}
		u.Ask(t, u.Admin, "POST "+path+"/processes", `{"command": "true"}`).WantProblem(t, protocol.ErrSessionDeleted)
	}
	again(u.Admin, "").WantProblem(t, protocol.ErrSessionDeleted)
	WantMachines(t, 0, u.Daemon)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if file, _ := os.Readlink(descriptor); strings.HasPrefix(file, u.Data+"/vmhost/machines/") {
			t.Errorf("with no machine, the host still has %s open", file)
		}
	}
}

func TestSessionsListAndChangeWhileAsleep(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	s := *u.Site
	s.Client = u.ClientFor(t, u.Token(t, "--tenant", "lister"))
	var ids []string // newest first
	for _, team := range []string{"red", "blue", "red"} {
		ids = slices.Insert(ids, 0,
			s.Create(t, protocol.CreateRequest{Metadata: map[string]string{"team": team, "old": "yes"}}))
	}
	s.Pause(t, ids[2])
	want := func(options client.ListOptions, want ...string) {
		t.Helper()
		var got []string
		for more := true; more; more = options.Cursor != "" {
			page, err := s.Client.ListSessions(Bounded(t), options)
			Must(t, err)
			if options.Cursor = page.NextCursor; options.Limit > 0 && len(page.Sessions) > options.Limit {
				t.Errorf("a page has %d sessions, over the limit of %d", len(page.Sessions), options.Limit)
			}
			for _, session := range page.Sessions {
				got = append(got, session.ID)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v lists %v, want %v", options, got, want)
		}
	}
	red := map[string]string{"team": "red"}
	want(client.ListOptions{}, ids...)
	want(client.ListOptions{Limit: 2}, ids...)
	want(client.ListOptions{Limit: 1, Metadata: red}, ids[0], ids[2])
	want(client.ListOptions{State: protocol.StatePaused}, ids[2])
	want(client.ListOptions{State: protocol.StateRunning, Metadata: red}, ids[0])

	_, err := s.Client.UpdateSession(Bounded(t), ids[2], protocol.UpdateRequest{
		IdleTimeout: Duration(time.Hour), Metadata: map[string]*string{"team": new("blue"), "old": nil},
	})
	Must(t, err)
	want(client.ListOptions{State: protocol.StatePaused, Metadata: map[string]string{"team": "blue"}}, ids[2])
	WantMachines(t, 2, u.Daemon)
	woken, err := s.Client.ResumeSession(Bounded(t), ids[2])
	Must(t, err)
	if woken.IdleTimeout.Std() != time.Hour || fmt.Sprint(woken.Metadata) != "map[team:blue]" {
		t.Errorf("awake again, the session is %+v", woken)
	}
	Must(t, s.Client.DeleteSession(Bounded(t), ids[1]))
	want(client.ListOptions{Limit: 1}, ids[0], ids[2])
}
