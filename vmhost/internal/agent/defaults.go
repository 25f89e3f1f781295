//go:build linux

package agent

import (
	"maps"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	defaultUser = "user"
	workspace   = "/workspace"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// inWorkspace resolves a relative path against the workspace.
func inWorkspace(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(workspace, path)
}

func environment(request guest.Start, user account) map[string]string {
	env := map[string]string{
		"PATH":    filepath.Join(user.home, ".local/bin") + ":" + defaultPath,
		"HOME":    user.home,
		"USER":    user.name,
		"LOGNAME": user.name,
		"SHELL":   user.shell,
		"LANG":    "C.UTF-8",
	}
	if request.PTY != nil {
		env["TERM"], env["COLORTERM"] = "xterm-256color", "truecolor"
	}
	maps.Copy(env, trustEnv())
	maps.Copy(env, request.Env)
	return env
}
