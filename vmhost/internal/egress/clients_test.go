package egress

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

const anthropicKey, openAIKey = "sk-ant-4f1c9e", "sk-proj-77be02"

func TestAnthropicAndOpenAIClients(t *testing.T) {
	python := servers.Require(t, "../../../.tools/python/bin/python")
	f := brokering(t, "a.test", modelAPIs().ServeHTTP)
	f.Update(Rules{Credentials: []Credential{
		{Name: "ANTHROPIC_API_KEY", Host: "a.test", Value: anthropicKey},
		{Name: "OPENAI_API_KEY", Host: "a.test", Value: openAIKey},
	}})
	authority := filepath.Join(t.TempDir(), "authority.pem")
	if err := os.WriteFile(authority, []byte(f.authority.PEM()), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), python, "testdata/model_clients.py", "https://a.test")
	cmd.Env = []string{
		"HTTPS_PROXY=" + f.asProxy(), "SSL_CERT_FILE=" + authority,
		"ANTHROPIC_API_KEY=berth-placeholder-for-ANTHROPIC_API_KEY",
		"ANTHROPIC_FOUNDRY_API_KEY=berth-placeholder-for-ANTHROPIC_API_KEY",
		"OPENAI_API_KEY=berth-placeholder-for-OPENAI_API_KEY",
		"AZURE_OPENAI_API_KEY=berth-placeholder-for-OPENAI_API_KEY",
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	got, err := cmd.Output()
	const want = `Anthropic: Authorization: Bearer *************
Anthropic streams: first
Anthropic streams: Authorization: Bearer *************
AnthropicFoundry: X-Api-Key: *************, Api-Key: *************
AnthropicFoundry streams: first
AnthropicFoundry streams: X-Api-Key: *************, Api-Key: *************
OpenAI: Authorization: Bearer **************
OpenAI streams: first
OpenAI streams: Authorization: Bearer **************
AzureOpenAI: Api-Key: **************
its own key: Authorization: Bearer its-own
`
	if err != nil || string(got) != want {
		t.Errorf("%v, after printing:\n%s%s", err, got, &stderr)
	}
}

// asProxy returns the URL of a proxy that hands each connection to the filter, as a guest's agent does.
func (f *fixture) asProxy() string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		to, _ := parseAuthority(r.Host)
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		_ = f.Serve(f.t.Context(), to.host(), to.port, conn)
	}))
	f.t.Cleanup(proxy.Close)
	return proxy.URL
}

// A modelAPI answers as one vendor does, if a request has exactly its keys, which it repeats.
type modelAPI struct {
	keys                               string // all that a request must have, as keysOf gives them
	answer                             string
	streamStart, streamText, streamEnd string
	// goOn says that the client has seen the start of a stream, which it cannot if the broker waits for the end.
	goOn chan struct{}
}

func modelAPIs() http.Handler {
	goOn := make(chan struct{}, 1)
	const message = `{"type": "message", "id": "1", "role": "assistant", "model": "test", ` +
		`"usage": {"input_tokens": 1, "output_tokens": 1}, "content": [%s]}`
	event := func(kind, fields string) string {
		return fmt.Sprintf("event: %s\ndata: {\"type\": %[1]q, %s}\n\n", kind, fields)
	}
	anthropic := modelAPI{
		keys: "Authorization: Bearer " + anthropicKey, goOn: goOn,
		answer: fmt.Sprintf(message, `{"type": "text", "text": %q}`),
		streamStart: event("message_start", `"message": `+fmt.Sprintf(message, "")) +
			event("content_block_start", `"index": 0, "content_block": {"type": "text", "text": ""}`),
		streamText: event("content_block_delta", `"index": 0, "delta": {"type": "text_delta", "text": %q}`),
		streamEnd:  event("content_block_stop", `"index": 0`),
	}
	openAI := modelAPI{
		keys: "Authorization: Bearer " + openAIKey, goOn: goOn,
		answer:     `{"choices": [{"index": 0, "message": {"role": "assistant", "content": %q}}]}`,
		streamText: `data: {"choices": [{"index": 0, "delta": {"content": %q}}]}` + "\n\n",
		streamEnd:  "data: [DONE]\n\n",
	}
	foundry := anthropic
	foundry.keys = "X-Api-Key: " + anthropicKey + ", Api-Key: " + anthropicKey
	azure := modelAPI{keys: "Api-Key: " + openAIKey, answer: openAI.answer}
	routes := http.NewServeMux()
	routes.Handle("POST /v1/messages", anthropic)
	routes.Handle("POST /foundry/v1/messages", foundry)
	routes.Handle("POST /v1/chat/completions", openAI)
	routes.Handle("POST /openai/deployments/test/chat/completions", azure)
	routes.HandleFunc("POST /go-on", func(http.ResponseWriter, *http.Request) { goOn <- struct{}{} })
	return routes
}

func keysOf(r *http.Request) string {
	var keys []string
	for _, name := range []string{"Authorization", "X-Api-Key", "Api-Key"} {
		for _, value := range r.Header[name] {
			keys = append(keys, name+": "+value)
		}
	}
	return strings.Join(keys, ", ")
}

func (api modelAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sent := keysOf(r)
	if sent != api.keys {
		http.Error(w, sent, http.StatusUnauthorized)
		return
	}
	var request struct{ Stream bool }
	_ = json.Unmarshal(must(io.ReadAll(r.Body)), &request)
	if !request.Stream {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, api.answer, sent)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, api.streamStart)
	fmt.Fprintf(w, api.streamText, "first")
	w.(http.Flusher).Flush()
	select {
	case <-api.goOn:
		fmt.Fprintf(w, api.streamText, sent)
		fmt.Fprint(w, api.streamEnd)
	case <-r.Context().Done():
	}
}
