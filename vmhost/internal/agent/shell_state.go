//go:build linux

package agent

import (
	"maps"
	"slices"
	"strings"
)

// shellState has a piece of script for the folder, the umask, and each variable, alias and function.
// It is never changed once made. Nil is that of a new shell.
type shellState map[string]string

// Keys, or their starts. They sort in the order in which the pieces must run: a function may hide any command.
const (
	folderKey   = "1folder"
	variableKey = "2variable:"
	umaskKey    = "3umask"
	aliasKey    = "4alias:"
	functionKey = "5function:"
	endKey      = "end"
)

// parseDumps reads pieces that are each a NUL, a key on a line of its own, and the script.
// It returns the dumps that have their end, and the whole pieces of a last one that has none.
func parseDumps(text string) (whole []shellState, partial shellState) {
	partial = shellState{}
	pieces := strings.Split(text, "\x00")
	for i := 1; i < len(pieces); i++ {
		key, script, _ := strings.Cut(pieces[i], "\n")
		if key == endKey {
			whole = append(whole, partial)
			partial = shellState{}
		} else if i+1 < len(pieces) {
			partial[strings.Clone(key)] = strings.Clone(script)
		}
	}
	return whole, partial
}

// script gives a new bash the state.
func (s shellState) script() string {
	if s == nil {
		return ""
	}
	var script strings.Builder
	script.WriteString("__berth_each builtin unset -v\n")
	for _, key := range slices.Sorted(maps.Keys(s)) {
		script.WriteString(s[key])
	}
	return script.String()
}

func (s shellState) bytes() (total int) {
	for key, script := range s {
		total += len(key) + len(script)
	}
	return total
}

// with returns s with the changes that lead from one state to another.
// So a command that ends late does not undo what others have done meanwhile.
func (s shellState) with(from, to shellState) shellState {
	merged := shellState{}
	maps.Copy(merged, s)
	for key := range from {
		if _, stays := to[key]; !stays {
			delete(merged, key)
		}
	}
	for key, script := range to {
		if script != from[key] {
			merged[key] = script
		}
	}
	return merged
}
