// Package interpreter serves the routes of E2B's code interpreter, over Berth's cells and contexts.
// Its SDKs expect them at a port of the sandbox, where nothing listens.
package interpreter

import (
	"net/http"
	"slices"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/protocol"
)

// home is where the SDKs expect a context to start.
const home = "/home/user"

// Register adds the routes. The SDKs send the access token only with a cell, and otherwise the traffic token.
func Register(routes wire.Routes, gate *access.Gate) {
	routes.Serve(http.MethodPost, "/execute", gate.Sandboxed(executor{routes}.execute))
	routes.Serve(http.MethodGet, "/contexts", gate.Visited(listContexts))
	routes.Serve(http.MethodPost, "/contexts", gate.Visited(createContext))
	routes.Serve(http.MethodPost, "/contexts/:context/restart", gate.Visited(restartContext))
	routes.Serve(http.MethodDelete, "/contexts/:context", gate.Visited(deleteContext))
}

var aliases = map[protocol.Language]protocol.Language{
	"": protocol.Python, "js": protocol.JavaScript, "ts": protocol.TypeScript,
}

func parseLanguage(name string) (protocol.Language, error) {
	language := protocol.Language(strings.ToLower(strings.TrimSpace(name)))
	if meant, ok := aliases[language]; ok {
		return meant, nil
	}
	if !slices.Contains(protocol.Languages, language) {
		return "", wire.Errorf(http.StatusBadRequest,
			"Berth does not run cells of %.40q; use one of %v, or run a command", name, protocol.Languages)
	}
	return language, nil
}
