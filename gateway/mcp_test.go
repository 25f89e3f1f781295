package gateway

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// callTool returns the text with which a tool answers over /mcp.
func (s *previewSite) callTool(name, arguments string) string {
	s.Helper()
	call := fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`,
		name, arguments)
	response := s.open(http.MethodPost, s.url+"/mcp", strings.NewReader(call), "Authorization", "Bearer "+s.token,
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream")
	answer, err := io.ReadAll(response.Body)
	s.must(err)
	return string(answer)
}

func TestAToolRetriesUnderOneIdempotencyKey(t *testing.T) {
	s := newPreviewSite(t, http.NotFound)
	keys := make(chan string, 8)
	s.hostRoutes.HandleFunc("POST /v1/sessions", func(w http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get("Idempotency-Key")
		if len(keys) == 1 {
			cluster.WriteProblem(w, protocol.ErrInterrupted.Errorf("not this time"))
			return
		}
		cluster.WriteJSON(w, http.StatusCreated, protocol.Session{ID: "s_made"})
	})
	for range 2 {
		if answer := s.callTool("create_session", "{}"); !strings.Contains(answer, "session: s_made") {
			t.Fatalf("got %s", answer)
		}
	}
	if len(keys) != 3 {
		t.Fatalf("the host was asked %d times", len(keys))
	}
	first, retry, next := <-keys, <-keys, <-keys
	if first == "" || retry != first || next == first {
		t.Errorf("the keys of a call, its retry and the next call are %q, %q and %q", first, retry, next)
	}
}

func TestAToolSendsAFileAgainWhole(t *testing.T) {
	s := newPreviewSite(t, http.NotFound)
	var attempts atomic.Int32
	s.hostRoutes.HandleFunc("PUT /v1/sessions/s_1/files", func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		if attempts.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		cluster.WriteJSON(w, http.StatusOK, protocol.FileInfo{Path: r.URL.Query().Get("path"), Size: size})
	})
	answer := s.callTool("write_file", `{"session": "s_1", "path": "/a b", "content": "12345"}`)
	if !strings.Contains(answer, "wrote 5 bytes to /a b") {
		t.Errorf("got %s", answer)
	}
}

func TestAToolsErrorIsFitForTheClient(t *testing.T) {
	s := newPreviewSite(t, http.NotFound)
	s.hostRoutes.HandleFunc("DELETE /v1/sessions/s_refused", func(w http.ResponseWriter, _ *http.Request) {
		cluster.WriteProblem(w, protocol.ErrForbidden.Errorf("the word is hush"))
	})
	for session, want := range map[string]string{
		"s_refused":  "the word is *** (forbidden)",
		"../tenants": "(invalid_request)",
		"s_unrouted": "something failed inside Berth", // the host's answer is no problem document
	} {
		answer := s.callTool("delete_session", fmt.Sprintf(`{"session": %q}`, session))
		if !strings.Contains(answer, want) || !strings.Contains(answer, `"isError":true`) {
			t.Errorf("for %s, got %s", session, answer)
		}
	}
}

func TestAToolAsksForOnlyThePartOfAFileThatItReads(t *testing.T) {
	s := newPreviewSite(t, http.NotFound)
	s.hostRoutes.HandleFunc("GET /v1/sessions/s_1/files", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Range"))
	})
	answer := s.callTool("read_file", `{"session": "s_1", "path": "/log", "offset": 10}`)
	if !strings.Contains(answer, "bytes=10-32777") {
		t.Errorf("got %s", answer)
	}
}
