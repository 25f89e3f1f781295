package tools

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns a client of tools whose API is api.
func connect(t *testing.T, api http.HandlerFunc) *mcp.ClientSession {
	gateway := httptest.NewServer(api)
	t.Cleanup(gateway.Close)
	c, err := client.New(gateway.URL, "token", client.WithHTTPClient(gateway.Client()))
	must(t, err)
	near, far := mcp.NewInMemoryTransports()
	served, err := NewServer(c, "test").Connect(t.Context(), far, nil)
	must(t, err)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil)
	must(t, err)
	t.Cleanup(func() {
		_ = session.Close()
		_ = served.Wait()
	})
	return session
}

// geminiKeywords are, for each type, what the Schema object of Gemini's function declarations has.
var geminiKeywords = map[string][]string{
	"object":  {"properties", "required", "minProperties", "maxProperties"},
	"array":   {"items", "minItems", "maxItems"},
	"string":  {"enum", "pattern", "minLength", "maxLength"},
	"integer": {"minimum", "maximum"},
	"number":  {"minimum", "maximum"},
	"boolean": {},
}

var geminiName = regexp.MustCompile(`^[A-Za-z_]\w{0,63}$`)

func checkForGemini(t *testing.T, path string, value any) {
	schema, _ := value.(map[string]any)
	kind, _ := schema["type"].(string)
	keywords, known := geminiKeywords[kind]
	if !known {
		t.Errorf("%s needs one type, and is %v", path, value)
		return
	}
	for keyword := range schema {
		if !slices.Contains(keywords, keyword) && !slices.Contains([]string{"type", "title", "description"}, keyword) {
			t.Errorf("%s has %s", path, keyword)
		}
	}
	if kind == "array" {
		checkForGemini(t, path+"[]", schema["items"])
	}
	properties, _ := schema["properties"].(map[string]any)
	if kind == "object" && len(properties) == 0 {
		t.Errorf("%s is an object with no properties", path)
	}
	for name, property := range properties {
		if !geminiName.MatchString(name) {
			t.Errorf("%s has a property named %q", path, name)
		}
		checkForGemini(t, path+"."+name, property)
	}
	required, _ := schema["required"].([]any)
	for _, name := range required {
		if properties[name.(string)] == nil {
			t.Errorf("%s requires %s, which it does not have", path, name)
		}
	}
}

func TestEveryToolSuitsGemini(t *testing.T) {
	list, err := connect(t, http.NotFound).ListTools(t.Context(), nil)
	must(t, err)
	if len(list.Tools) == 0 {
		t.Fatal("there are no tools")
	}
	for _, tool := range list.Tools {
		if !geminiName.MatchString(tool.Name) {
			t.Errorf("a tool is named %q", tool.Name)
		}
		checkForGemini(t, tool.Name, tool.InputSchema)
		if tool.OutputSchema != nil {
			checkForGemini(t, tool.Name+" output", tool.OutputSchema)
		}
	}
}

func call(t *testing.T, session *mcp.ClientSession, tool, arguments string) (text string, refused bool) {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	must(t, err)
	return result.Content[0].(*mcp.TextContent).Text, result.IsError
}

func TestVariablesAreAListOrAnObject(t *testing.T) {
	requests := make(chan protocol.CreateRequest, 1)
	session := connect(t, func(w http.ResponseWriter, r *http.Request) {
		var request protocol.CreateRequest
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			t.Error(err)
		}
		requests <- request
		_, _ = w.Write([]byte("{}"))
	})
	for _, arguments := range []string{
		`{"env": ["A=b=c", "EMPTY="]}`, `{"env": {"A": "b=c", "EMPTY": ""}, "allow": null}`,
	} {
		if text, refused := call(t, session, "create_session", arguments); refused {
			t.Fatalf("%s: %s", arguments, text)
		}
		if got := (<-requests).Env; !maps.Equal(got, map[string]string{"A": "b=c", "EMPTY": ""}) {
			t.Errorf("%s gave %v", arguments, got)
		}
	}
}

func TestListAsksForItsLimit(t *testing.T) {
	limits := make(chan string, 1)
	session := connect(t, func(w http.ResponseWriter, r *http.Request) {
		limits <- r.URL.Query().Get("limit")
		_, _ = w.Write([]byte("{}"))
	})
	for arguments, want := range map[string]string{`{}`: "50", `{"limit": 3}`: "3"} {
		if text, refused := call(t, session, "list_sessions", arguments); refused {
			t.Fatalf("%s: %s", arguments, text)
		}
		if got := <-limits; got != want {
			t.Errorf("%s asked for %s sessions, want %s", arguments, got, want)
		}
	}
}

func TestBadArgumentsAreRefusedAfterAListing(t *testing.T) {
	session := connect(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s reached the API", r.URL) })
	_, err := session.ListTools(t.Context(), nil)
	must(t, err)
	for _, c := range []struct{ tool, arguments, want string }{
		{"create_session", `{"alow": ["example.com"]}`, "alow"},
		{"create_session", `{"env": ["A"]}`, "NAME=value"},
		{"create_session", `{"env": {"A": 1}}`, "env"},
		{"list_sessions", `{"limit": 201}`, "from 1 to 200"},
		{"list_sessions", `{"limit": -1}`, "from 1 to 200"},
		{"run_command", `{"session": "s_1"}`, "command"},
	} {
		if text, refused := call(t, session, c.tool, c.arguments); !refused || !strings.Contains(text, c.want) {
			t.Errorf("%s %s: got %q, want an error with %q", c.tool, c.arguments, text, c.want)
		}
	}
}
