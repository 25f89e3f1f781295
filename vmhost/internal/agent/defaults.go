//go:build linux

package agent

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const workspace = guest.Workspace

// defaults are the image's. Only the boot changes them.
var defaults = guest.BuiltIn()

// readDefaults runs while the root is still the initramfs, which nothing in a session can have changed.
func readDefaults() error {
	data, err := os.ReadFile("/" + guest.DefaultsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return json.Unmarshal(data, &defaults)
}

// inWorkspace resolves a relative path against the image's working folder.
func inWorkspace(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(defaults.Workdir, path)
}

func environment(request guest.Start, user account) map[string]string {
	env := map[string]string{
		"PATH":    filepath.Join(user.home, ".local/bin") + ":" + guest.SystemPath,
		"HOME":    user.home,
		"USER":    user.name,
		"LOGNAME": user.name,
		"SHELL":   user.shell,
		"LANG":    "C.UTF-8",
	}
	if request.PTY != nil {
		env["TERM"], env["COLORTERM"] = "xterm-256color", "truecolor"
	}
	maps.Copy(env, defaults.Env)
	if request.User != "" && request.User != defaults.User {
		// What the image says of these is about its own user.
		env["HOME"], env["USER"], env["LOGNAME"] = user.home, user.name, user.name
	}
	maps.Copy(env, trustEnv())
	maps.Copy(env, request.Env)
	return env
}
