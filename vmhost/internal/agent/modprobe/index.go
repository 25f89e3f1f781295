//go:build linux

package modprobe

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// index is a kernel's folder of modules, with the lists that depmod has written there.
type index struct{ fs.FS }

// find returns a chain for each module that has a name or an alias: its file, and then those that it needs, the
// last of which loads first. A module that is built in is found, and has no chain.
func (x index) find(name string) (chains [][]string, found bool) {
	if chains := x.chains([]string{normal(name)}); len(chains) > 0 {
		return chains, true
	}
	for file := range strings.FieldsSeq(x.read("modules.builtin")) {
		if moduleName(file) == normal(name) {
			return nil, true
		}
	}
	chains = x.chains(x.aliased(name))
	return chains, len(chains) > 0
}

func (x index) chains(names []string) (chains [][]string) {
	for line := range strings.Lines(x.read("modules.dep")) {
		file, needs, _ := strings.Cut(line, ":")
		if slices.Contains(names, moduleName(file)) {
			chains = append(chains, append([]string{file}, strings.Fields(needs)...))
		}
	}
	return chains
}

func (x index) aliased(alias string) (names []string) {
	for line := range strings.Lines(x.read("modules.alias")) {
		fields := strings.Fields(line)
		if len(fields) != 3 || fields[0] != "alias" {
			continue
		}
		if matches, _ := path.Match(normal(fields[1]), normal(alias)); matches { // a bad pattern matches nothing
			names = append(names, normal(fields[2]))
		}
	}
	return names
}

// read takes a list that is missing for an empty one.
func (x index) read(list string) string {
	content, _ := fs.ReadFile(x, list)
	return string(content)
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return normal(name)
}

func normal(name string) string { return strings.ReplaceAll(name, "-", "_") }
