package fast

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// specCaller calls operations by their names in the spec, and holds each exchange to it.
type specCaller struct {
	t          *testing.T
	spec       *openapi3.T
	url, token string
	routes     map[string]*routers.Route
	ids        map[string]string // fill in the paths
	unseen     map[string]bool   // each operation with each of its responses but the problem
}

// specCall is what a call has beside its operation. headers alternates names and values.
type specCall struct {
	query, body string
	headers     []string
}

func newSpecCaller(t *testing.T, s *Site) *specCaller {
	spec, err := openapi3.NewLoader().LoadFromFile("../../protocol/openapi.yaml")
	Must(t, err)
	for _, raw := range []string{
		"application/x-tar", "application/x-asciicast", "application/x-ndjson", "text/event-stream",
	} {
		openapi3filter.RegisterBodyDecoder(raw, openapi3filter.FileBodyDecoder)
	}
	c := &specCaller{t, spec, s.URL, s.Admin, map[string]*routers.Route{}, map[string]string{}, map[string]bool{}}
	for path, item := range spec.Paths.Map() {
		for method, operation := range item.Operations() {
			c.routes[operation.OperationID] = &routers.Route{
				Spec: spec, Path: path, PathItem: item, Method: method, Operation: operation,
			}
			for status := range operation.Responses.Map() {
				if status != "default" {
					c.unseen[operation.OperationID+" "+status] = true
				}
			}
		}
	}
	return c
}

func (c *specCaller) request(route *routers.Route, call specCall) *http.Request {
	path := route.Path
	for name, value := range c.ids {
		path = strings.ReplaceAll(path, "{"+name+"}", value)
	}
	request, err := http.NewRequestWithContext(Bounded(c.t), route.Method, c.url+path+"?"+call.query,
		strings.NewReader(call.body))
	Must(c.t, err)
	request.Header.Set("Authorization", "Bearer "+c.token)
	if body := route.Operation.RequestBody; body != nil && call.body != "" {
		request.Header.Set("Content-Type", slices.Max(slices.Collect(maps.Keys(body.Value.Content))))
	}
	for pair := range slices.Chunk(call.headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	return request
}

// exchange returns a response that the spec allows.
func (c *specCaller) exchange(operation string, call specCall) (status int, body []byte) {
	c.t.Helper()
	route := c.routes[operation]
	response, err := http.DefaultClient.Do(c.request(route, call))
	Must(c.t, err)
	defer response.Body.Close()
	// It never ends, so its first event stands for it.
	if operation == "followAudit" && response.StatusCode == http.StatusOK {
		for lines := bufio.NewReader(response.Body); !bytes.HasPrefix(body, []byte("data: ")); Must(c.t, err) {
			body, err = lines.ReadBytes('\n')
		}
	} else if response.StatusCode != http.StatusSwitchingProtocols {
		body, err = io.ReadAll(response.Body)
		Must(c.t, err)
	}
	options := &openapi3filter.Options{
		IncludeResponseStatus: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc,
	}
	sent := &openapi3filter.RequestValidationInput{
		Request: c.request(route, call), PathParams: c.ids, Route: route, Options: options,
	}
	err = openapi3filter.ValidateResponse(c.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: sent, Status: response.StatusCode, Header: response.Header,
		Body: io.NopCloser(bytes.NewReader(body)), Options: options,
	})
	if err != nil {
		c.t.Errorf("%s answered %s against the spec: %v", operation, response.Status, err)
	}
	if response.StatusCode < http.StatusBadRequest {
		c.checkAccepted(sent)
		delete(c.unseen, operation+" "+response.Status[:3])
	}
	return response.StatusCode, body
}

// checkAccepted holds a request that the server took to the spec too.
func (c *specCaller) checkAccepted(sent *openapi3filter.RequestValidationInput) {
	c.t.Helper()
	route := sent.Route
	parameters := slices.Concat(route.PathItem.Parameters, route.Operation.Parameters)
	for name := range sent.Request.URL.Query() {
		if parameters.GetByInAndName("query", name) == nil {
			c.t.Errorf("the spec of %s lacks the parameter %s", route.Operation.OperationID, name)
		}
	}
	if err := openapi3filter.ValidateRequest(c.t.Context(), sent); err != nil {
		c.t.Errorf("%s took a request that the spec forbids: %v", route.Operation.OperationID, err)
	}
}

func (c *specCaller) succeed(operation string, want int, call specCall) string {
	c.t.Helper()
	status, body := c.exchange(operation, call)
	if status != want {
		c.t.Fatalf("%s answered %d, not %d: %s", operation, status, want, body)
	}
	return string(body)
}

func (c *specCaller) fail(operation string, want protocol.Code, call specCall) {
	c.t.Helper()
	status, body := c.exchange(operation, call)
	var problem protocol.Problem
	if json.Unmarshal(body, &problem) != nil || problem.Code != want || problem.Status != status {
		c.t.Errorf("%s answered %d, not %s: %s", operation, status, want, body)
	}
}

// conform checks JSON that travels inside a stream.
func (c *specCaller) conform(schema, text string) {
	c.t.Helper()
	var value any
	Must(c.t, json.Unmarshal([]byte(text), &value))
	if err := c.spec.Components.Schemas[schema].Value.VisitJSON(value); err != nil {
		c.t.Errorf("%s is no %s: %v", text, schema, err)
	}
}

func TestEveryOperationAnswersAsTheSpecSays(t *testing.T) {
	t.Parallel()
	s := newUp(t)
	c := newSpecCaller(t, s.Site)
	c.succeed("health", 200, specCall{})
	c.succeed("readiness", 200, specCall{})
	c.fail("createSession", protocol.ErrInvalidRequest, specCall{body: `{"colour": "red"}`})
	c.fail("createSession", protocol.ErrLimitExceeded, specCall{body: `{"limits": {"memory_mib": 1}}`})
	var session protocol.Session
	Must(t, json.Unmarshal([]byte(c.succeed("createSession", 201, specCall{body: `{
		"idle_timeout": 3600, "ttl": "2h", "env": {"A": "b"}, "metadata": {"k": "v"},
		"limits": {"file_mib": 1}, "files": {"writable": ["/workspace"]},
		"network": {"allow": ["example.test"]}, "packages": "offline", "mask_secrets": true, "queue": "1m",
		"secrets": {"PLAIN": "first value", "KEY": {"value": "second value", "file": true, "mode": "440", "ttl": "1h"}},
		"checkpoint_interval": 0, "on_crash": "wait", "on_incompatible": "wait"
	}`})), &session))
	t.Cleanup(func() { _ = s.Client.DeleteSession(Bounded(t), session.ID) })
	c.ids["id"] = session.ID

	c.callCommands()
	c.callCode()
	c.callTerminals()
	c.callFiles()
	c.callPorts()
	c.callVolumes()
	c.callSessions()
	c.callTemplates()
	c.callBuilds()
	c.token = s.Token(t, "--scope", "operator")
	c.callOperators()

	c.token = "not-a-token"
	for operation, route := range c.routes {
		if route.Operation.Security == nil {
			c.fail(operation, protocol.ErrTokenInvalid, specCall{})
		}
	}
	// These take a boot, or the shared host out of service. Only their refusals are held to the spec.
	for _, costly := range []string{
		"rescueSession 200", "rebuildTemplate 200", "changeTags 200", "deleteTemplate 204", "drainHost 202",
	} {
		delete(c.unseen, costly)
	}
	if len(c.unseen) > 0 {
		t.Errorf("never seen: %v", slices.Sorted(maps.Keys(c.unseen)))
	}
}

func (c *specCaller) callCommands() {
	c.ids["pid"] = "bytes"
	c.fail("getProcess", protocol.ErrProcessNotFound, specCall{})
	c.fail("startProcess", protocol.ErrProgramNotFound, specCall{
		query: "wait=true", body: `{"argv": ["no-such-program"]}`,
	})
	c.succeed("startProcess", 200, specCall{query: "wait=true&max_output=8", body: `{
		"id": "bytes", "shell": "one", "secrets": {"OWN": "third value"},
		"command": "printf '\\377ok'; echo more than eight bytes >&2; exit 3"
	}`})
	c.succeed("getProcess", 200, specCall{query: "generation=1"})
	c.succeed("getProcess", 200, specCall{query: "wait=true"})
	c.fail("getProcess", protocol.ErrGenerationChanged, specCall{query: "generation=9"})
	c.succeed("readOutput", 200, specCall{query: "stream=stderr&offset=2&follow=true"})
	c.fail("readOutput", protocol.ErrInvalidRequest, specCall{query: "offset=99"})
	c.fail("signalProcess", protocol.ErrProcessEnded, specCall{body: `{"signal": "INT"}`})
	c.fail("getRecording", protocol.ErrInvalidRequest, specCall{})

	var names []string
	events := c.succeed("followEvents", 200, specCall{headers: []string{"Last-Event-ID", "1:0:0"}})
	eventPattern := regexp.MustCompile(`event: (\w+)\nid: \S+\ndata: (.*)\n\n`)
	for _, event := range eventPattern.FindAllStringSubmatch(events, -1) {
		names = append(names, event[1])
		if event[1] == "exit" {
			c.conform("Process", event[2])
		} else {
			c.conform("OutputEvent", event[2])
		}
	}
	if !slices.Equal(names, []string{"stdout", "stderr", "exit"}) {
		c.t.Errorf("the events are %s", events)
	}

	c.ids["pid"] = "cat"
	c.succeed("startProcess", 201, specCall{body: `{"id": "cat", "argv": ["sh", "-c", "cat; exec sleep 999"],
		"stdin": true, "timeout": "1h"}`})
	c.fail("writeInput", protocol.ErrInputGap, specCall{query: "writer=w&offset=5", body: "x"})
	c.succeed("writeInput", 204, specCall{query: "writer=w&offset=0&close=true", body: "x"})
	c.succeed("getSession", 200, specCall{})
	c.succeed("signalProcess", 204, specCall{body: `{"signal": "TERM"}`})
	c.succeed("getProcess", 200, specCall{query: "wait=true"})

	c.ids["pid"] = "watch"
	c.succeed("startProcess", 201, specCall{body: `{"id": "watch", "watch": {"path": ".", "recursive": true}}`})
	var change string
	Eventually(c.t, "the watch is ready", func() bool {
		change = c.succeed("readOutput", 200, specCall{})
		return strings.HasSuffix(change, "\n")
	})
	c.conform("FileChange", change)
	c.succeed("killProcess", 200, specCall{})
}

func specHandshake(subprotocol string) []string {
	return []string{
		"Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13",
		"Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==", "Sec-WebSocket-Protocol", subprotocol,
	}
}

func (c *specCaller) callTerminals() {
	c.ids["pid"] = "terminal"
	c.succeed("startProcess", 201, specCall{body: `{"id": "terminal", "command": "cat",
		"pty": {"cols": 80, "rows": 24}}`})
	c.succeed("resizeTerminal", 204, specCall{body: `{"cols": 100, "rows": 30}`})
	c.fail("resizeTerminal", protocol.ErrInvalidRequest, specCall{body: `{"cols": 0, "rows": 0}`})
	c.succeed("getRecording", 200, specCall{})
	c.succeed("listProcesses", 200, specCall{})
	handshake := specHandshake(protocol.Subprotocol)
	c.succeed("openSocket", 101, specCall{headers: handshake})
	c.succeed("openTerminal", 101, specCall{query: "process=terminal&cols=90&rows=20", headers: handshake})
	c.fail("openSocket", protocol.ErrInvalidRequest, specCall{})
}

func (c *specCaller) callFiles() {
	at := func(path string) specCall { return specCall{query: "path=" + url.QueryEscape(path)} }
	c.succeed("makeFolder", 200, specCall{query: "path=a/b&mode=750"})
	c.succeed("makeFolder", 200, specCall{query: "path=sticky&mode=1777"})
	c.succeed("listFolder", 200, at("a/b"))
	c.succeed("uploadFile", 200, specCall{query: "path=a/f&mode=755&user=user", body: "0123456789"})
	c.succeed("statFile", 200, at("/bin"))
	c.succeed("statFile", 200, at("/"))
	c.succeed("listFolder", 200, at("/dev"))
	c.succeed("downloadFile", 200, at("a/f"))
	c.succeed("downloadFile", 206, specCall{query: "path=a/f", headers: []string{"Range", "bytes=-3"}})
	c.succeed("uploadArchive", 204, specCall{query: "path=copy", body: c.succeed("downloadArchive", 200, at("a"))})
	c.succeed("statFile", 200, specCall{query: "path=a/f&version=true"})
	c.succeed("downloadFile", 200, specCall{query: "path=a/f&version=true"})
	c.succeed("listFolder", 200, specCall{query: "path=.&recursive=true&depth=2&limit=1"})
	c.succeed("findFiles", 200, specCall{query: "path=.&glob=f&glob=g&exclude=copy&gitignore=false"})
	c.succeed("searchFiles", 200, specCall{query: "path=.&pattern=4.6&regex=true&context=1&limit=1"})
	c.succeed("editFile", 200, specCall{query: "path=copy/f", body: `{"old": "45", "new": "44"}`})
	c.fail("editFile", protocol.ErrNoMatch, specCall{query: "path=copy/f", body: `{"old": "45", "new": ""}`})
	c.fail("editFile", protocol.ErrManyMatches, specCall{query: "path=copy/f", body: `{"old": "4", "new": ""}`})
	c.fail("uploadFile", protocol.ErrFileChanged, specCall{query: "path=a/f", headers: []string{"If-None-Match", "*"}})
	c.succeed("moveFile", 200, specCall{query: "path=copy/f&to=copy/g"})
	c.succeed("removeFile", 204, specCall{query: "path=copy&recursive=true"})

	c.fail("downloadFile", protocol.ErrInvalidRange, specCall{
		query: "path=a/f", headers: []string{"Range", "bytes=50-"},
	})
	c.fail("downloadFile", protocol.ErrNotAFile, at("a"))
	c.fail("downloadFile", protocol.ErrPermissionDenied, at("/etc/shadow"))
	c.fail("statFile", protocol.ErrFileNotFound, at("missing"))
	c.fail("statFile", protocol.ErrInvalidRequest, at("not-text-\xff"))
	c.fail("listFolder", protocol.ErrNotAFolder, at("a/f"))
	c.fail("makeFolder", protocol.ErrFileExists, at("a/f"))
	c.fail("moveFile", protocol.ErrInvalidRequest, at("a/f"))
	c.fail("removeFile", protocol.ErrFolderNotEmpty, at("a"))
	c.fail("uploadFile", protocol.ErrPathNotAllowed, specCall{query: "path=/tmp/f", body: "x"})
	c.fail("uploadFile", protocol.ErrTooLarge, specCall{
		query: "path=f", body: strings.Repeat("x", 1<<20+1), headers: []string{"Expect", "100-continue"},
	})
	c.fail("uploadArchive", protocol.ErrInvalidArchive, specCall{query: "path=copy", body: "no tar"})
}

func (c *specCaller) callSessions() {
	c.succeed("updateSession", 200, specCall{body: `{
		"job_timeout": "5m", "metadata": {"k": null, "l": "w"}, "network": {"allow": []},
		"checkpoint_interval": "1h", "on_crash": "restore", "on_incompatible": "boot",
		"awake_limit": "1h", "on_awake_limit": "pause", "time_left": "30m", "packages": "offline",
		"limits": {"network_mib": 100, "network_kib_per_second": 1000, "packages_mib": 100},
		"secrets": {"PLAIN": null, "NEW": "fourth value",
			"TOKEN": {"value": "fifth value", "host": "example.test", "username": "git",
				"header": "X-Key", "query": "key"}}
	}`})
	c.fail("updateSession", protocol.ErrRestartRequired, specCall{body: `{"limits": {"memory_mib": 512}}`})
	c.succeed("updateSession", 200, specCall{body: `{"env": {"A": "1", "B": null}, "limits": {"processes": 99}}`})
	c.succeed("listPorts", 200, specCall{})
	c.fail("listPorts", protocol.ErrPortClosed, specCall{query: "wait=8&timeout=0"})
	c.succeed("getUsage", 200, specCall{})
	c.succeed("getMetrics", 200, specCall{})
	c.fail("rescueSession", protocol.ErrConflict, specCall{})
	c.succeed("listSessions", 200, specCall{query: "limit=5&state=running"})
	c.succeed("listSessions", 200, specCall{query: "state=resuming"})
	c.fail("listSessions", protocol.ErrInvalidRequest, specCall{query: "limit=0"})

	var minted protocol.Token
	Must(c.t,
		json.Unmarshal([]byte(c.succeed("mintToken", 201, specCall{body: `{"scope": "watch", "ttl": "1h"}`})), &minted))
	asViewer := specCall{query: "path=a", headers: []string{"Authorization", "Bearer " + minted.Token}}
	c.fail("statFile", protocol.ErrForbidden, asViewer)
	c.succeed("revokeTokens", 204, specCall{})
	c.fail("statFile", protocol.ErrTokenRevoked, asViewer)

	c.succeed("pauseSession", 200, specCall{})
	c.callWithoutWaking()
	c.callSnapshots()
	c.succeed("resumeSession", 200, specCall{query: "queue=1m"})
	c.succeed("resumeSession", 200, specCall{body: `{"from": "files"}`})
	c.fail("resumeSession", protocol.ErrInvalidRequest, specCall{body: `{"from": "elsewhere"}`})
	if got := c.succeed("restartSession", 200, specCall{}); !strings.Contains(got, `"reason":"restarted"`) {
		c.t.Errorf("after a restart the session is %s", got)
	}
	c.succeed("deleteSession", 204, specCall{})
	c.callAudit()
	c.succeed("getSession", 200, specCall{})
	c.succeed("listProcesses", 200, specCall{})
	c.fail("resumeSession", protocol.ErrSessionDeleted, specCall{})
	c.fail("restartSession", protocol.ErrSessionDeleted, specCall{})
	c.ids["id"] = "missing"
	c.fail("getSession", protocol.ErrSessionNotFound, specCall{})
}

// callWithoutWaking holds the table to its word: a read that is not said to wake leaves a paused session paused.
func (c *specCaller) callWithoutWaking() {
	c.ids["pid"] = "bytes"
	for _, op := range protocol.Operations {
		if op.Wakes || op.Method != http.MethodGet || op.Access == protocol.AccessNone {
			continue
		}
		c.exchange(op.Name, specCall{})
		if got := c.succeed("getSession", 200, specCall{}); !strings.Contains(got, `"state":"paused"`) {
			c.t.Fatalf("after %s the session is %s", op.Name, got)
		}
	}
}
