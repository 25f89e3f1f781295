package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func onlyMachine(t testing.TB, d *daemon) int {
	t.Helper()
	vms := d.machines()
	if len(vms) != 1 {
		t.Fatalf("the host has the VMs %v, want one", vms)
	}
	return vms[0]
}

func wantMachines(t testing.TB, count int, hosts ...*daemon) {
	t.Helper()
	var vms []int
	for _, d := range hosts {
		vms = append(vms, d.machines()...)
	}
	if len(vms) != count {
		t.Fatalf("there are the VMs %v, want %d", vms, count)
	}
}

// atOnce sends one request several times together, and returns the distinct locations of the answers, which must all succeed.
func (s *site) atOnce(t testing.TB, times int, route string, header http.Header) []string {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	ctx, locations := bounded(t), make([]string, times)
	var group errgroup.Group
	for i := range times {
		request, err := http.NewRequestWithContext(ctx, method, s.url+path, http.NoBody)
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+s.admin)
		for name := range header {
			request.Header.Set(name, header.Get(name))
		}
		group.Go(func() error {
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); response.StatusCode >= 300 {
				return fmt.Errorf("%s answered %s", route, body)
			}
			locations[i] = response.Header.Get("Location")
			return nil
		})
	}
	must(t, group.Wait())
	return slices.Compact(locations)
}

func TestSessionsRefuseBadRequests(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	sh, path := u.openShell(t, id, "main"), "/v1/sessions/"+id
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
		{"POST " + path + "/processes", `{"argv": ["no-such-program"]}`, protocol.ErrProgramNotFound, "no-such-program"},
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
		problem := u.ask(t, u.admin, c.route, c.body).wantProblem(t, c.code, c.mention)
		if strings.Contains(c.route, path) && c.code != protocol.ErrMethodNotAllowed && problem.SessionID != id {
			t.Errorf("%s: the problem names the session %q", c.route, problem.SessionID)
		}
	}
	u.ask(t, u.admin, create, "", "Idempotency-Key", strings.Repeat("k", 257)).wantProblem(t, invalid, "256")
	u.ask(t, u.admin, "PATCH "+path, "\uFEFF {\"job_timeout\": 90}\r\n").wantStatus(t, http.StatusOK)

	if got := u.session(t, id); got.IdleTimeout != 0 || got.JobTimeout.Std() != 90*time.Second || len(got.Metadata) > 0 {
		t.Errorf("the session is now %+v", got)
	}
	wantMachines(t, 1, u.daemon)
	sh.want("echo undisturbed", "undisturbed")
	sh.wantSameSocket()
}

func TestSessionsCreateAndDeleteOnce(t *testing.T) {
	u := sharedUp(t)
	key := fmt.Sprint("key ", time.Now().UnixNano())
	locations := u.atOnce(t, 6, "POST /v1/sessions", http.Header{"Idempotency-Key": {key}})
	if len(locations) != 1 {
		t.Fatalf("one key made %v", locations)
	}
	path := locations[0]
	wantMachines(t, 1, u.daemon)
	again := func(token, body string) apiReply {
		return u.ask(t, token, "POST /v1/sessions", body, "Idempotency-Key", key)
	}
	again(u.admin, `{"idle_timeout": 5}`).wantProblem(t, protocol.ErrConflict)

	u.atOnce(t, 3, "POST "+path+"/pause", nil)
	if got := again(u.admin, "{}").wantStatus(t, http.StatusCreated).header.Get("Location"); got != path {
		t.Errorf("asleep, the key gives %s, not %s", got, path)
	}
	wantMachines(t, 0, u.daemon)

	others := again(u.token(t, "--sub", "other"), "").wantStatus(t, http.StatusCreated).header.Get("Location")
	if others == path {
		t.Error("another subject's key found this session")
	}
	for _, path := range []string{path, others} {
		u.atOnce(t, 4, "DELETE "+path, nil)
		u.ask(t, u.admin, "DELETE "+path, "").wantStatus(t, http.StatusNoContent)
		if got := u.session(t, strings.TrimPrefix(path, "/v1/sessions/")); got.State != protocol.StateTerminated || got.Reason != protocol.ReasonDeleted {
			t.Errorf("a deleted session is %s (%s)", got.State, got.Reason)
		}
		for _, route := range []string{"PATCH " + path, "POST " + path + "/pause", "POST " + path + "/resume", "POST " + path + "/tokens"} {
			u.ask(t, u.admin, route, "").wantProblem(t, protocol.ErrSessionDeleted)
		}
		u.ask(t, u.admin, "POST "+path+"/processes", `{"command": "true"}`).wantProblem(t, protocol.ErrSessionDeleted)
	}
	again(u.admin, "").wantProblem(t, protocol.ErrSessionDeleted)
	wantMachines(t, 0, u.daemon)
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", u.cmd.Process.Pid))
	for _, descriptor := range descriptors {
		if file, _ := os.Readlink(descriptor); strings.Contains(file, "/vmhost/machines/") || strings.Contains(file, "berth-state") {
			t.Errorf("with no machine, the host still has %s open", file)
		}
	}
}

func TestSessionsListAndChangeWhileAsleep(t *testing.T) {
	u := sharedUp(t)
	s := *u.site
	s.client = u.clientFor(t, u.token(t, "--tenant", "lister"))
	var ids []string // newest first
	for _, team := range []string{"red", "blue", "red"} {
		ids = slices.Insert(ids, 0, s.create(t, protocol.CreateRequest{Metadata: map[string]string{"team": team, "old": "yes"}}))
	}
	s.pause(t, ids[2])
	want := func(options client.ListOptions, want ...string) {
		t.Helper()
		var got []string
		for more := true; more; more = options.Cursor != "" {
			page, err := s.client.ListSessions(bounded(t), options)
			must(t, err)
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

	_, err := s.client.UpdateSession(bounded(t), ids[2], protocol.UpdateRequest{
		IdleTimeout: duration(time.Hour), Metadata: map[string]*string{"team": new("blue"), "old": nil},
	})
	must(t, err)
	want(client.ListOptions{State: protocol.StatePaused, Metadata: map[string]string{"team": "blue"}}, ids[2])
	wantMachines(t, 2, u.daemon)
	woken, err := s.client.ResumeSession(bounded(t), ids[2])
	must(t, err)
	if woken.IdleTimeout.Std() != time.Hour || fmt.Sprint(woken.Metadata) != "map[team:blue]" {
		t.Errorf("awake again, the session is %+v", woken)
	}
	must(t, s.client.DeleteSession(bounded(t), ids[1]))
	want(client.ListOptions{Limit: 1}, ids[0], ids[2])
}
