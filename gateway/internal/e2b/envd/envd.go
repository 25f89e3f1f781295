// Package envd serves what E2B's SDKs ask of the daemon in a sandbox: commands, terminals, files and watches.
package envd

import (
	"net/http"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/protocol"
)

// Register adds the routes.
func Register(routes wire.Routes, gate *access.Gate) {
	routes.Serve(http.MethodGet, "/files", gate.Sandboxed(download))
	routes.Serve(http.MethodPost, "/files", gate.Sandboxed(upload))

	processes := service{routes, gate, "/process.Process/"}
	addStream(processes, "Start", start)
	addStream(processes, "Connect", connectTo)
	addUnary(processes, "List", listProcesses)
	addUnary(processes, "Update", resize)
	addUnary(processes, "SendSignal", sendSignal)
	addUnary(processes, "SendInput", sendInput)
	addUnary(processes, "CloseStdin", closeStdin)
	addClientStream(processes, "StreamInput", streamInput)

	files := service{routes, gate, "/filesystem.Filesystem/"}
	addUnary(files, "Stat", stat)
	addUnary(files, "ListDir", listFolder)
	addUnary(files, "MakeDir", makeFolder)
	addUnary(files, "Move", move)
	addUnary(files, "Remove", remove)
	addStream(files, "WatchDir", watch)
	addUnary(files, "CreateWatcher", createWatcher)
	addUnary(files, "GetWatcherEvents", pollWatcher)
	addUnary(files, "RemoveWatcher", removeWatcher)
}

// filesOf returns a sandbox's files as a user has them. At E2B the user only decides whose home a path starts in,
// and who owns what is made: no permission is in the way. So it is here, unless the session has no sudo.
func filesOf(sandbox access.Sandbox, user string) backend.Files {
	return backend.Files{Caller: sandbox.Caller, Session: sandbox.Session.ID, User: user, Sudo: sandbox.Session.Sudo}
}

// fromHome spells a path so that, unless it is absolute, it starts in the user's home. An empty one stays so.
func fromHome(path string) string {
	if path == "" || strings.HasPrefix(path, "/") || protocol.StartsAtHome(path) {
		return path
	}
	return "~/" + path
}
