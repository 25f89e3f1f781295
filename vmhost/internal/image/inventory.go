package image

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

const (
	maxPackages    = 20_000
	maxPackageText = 128 // a name or a version
)

// Packages returns what dpkg and apk list, Python's distributions anywhere, and npm's global packages.
func (t *Tree) Packages() ([]protocol.InstalledPackage, error) {
	found := inventory{}
	dpkg, err := t.Text("/var/lib/dpkg/status")
	if err != nil {
		return nil, err
	}
	for paragraph := range strings.SplitSeq(dpkg, "\n\n") {
		if fields := fieldsOf(paragraph); strings.HasSuffix(fields["Status"], " installed") {
			found.add("apt", fields["Package"], fields["Version"])
		}
	}
	apk, err := t.Text("/lib/apk/db/installed")
	if err != nil {
		return nil, err
	}
	for paragraph := range strings.SplitSeq(apk, "\n\n") {
		fields := fieldsOf(paragraph)
		found.add("apk", fields["P"], fields["V"])
	}
	found.addPython(t.root)
	for _, folder := range []string{"/usr/lib/node_modules", "/usr/local/lib/node_modules"} {
		modules, err := t.walk(folder, false)
		if err != nil {
			continue // the image has no such folder
		}
		if err := found.addNode(modules, true); err != nil {
			return nil, err
		}
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b protocol.InstalledPackage) int {
		return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	}), nil
}

type inventory map[protocol.InstalledPackage]bool

func (found inventory) add(manager, name, version string) {
	if name != "" && version != "" && max(len(name), len(version)) <= maxPackageText && len(found) < maxPackages {
		found[protocol.InstalledPackage{Manager: manager, Name: name, Version: version}] = true
	}
}

// fieldsOf returns the values of a paragraph's "key: value" lines.
func fieldsOf(paragraph string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(paragraph) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			fields[key] = strings.TrimSpace(value)
		}
	}
	return fields
}

func (found inventory) addPython(folder *entry) {
	for name, child := range folder.children {
		if distribution, ok := strings.CutSuffix(name, ".dist-info"); ok {
			name, version, _ := strings.Cut(distribution, "-")
			found.add("pip", name, version)
		} else {
			found.addPython(child)
		}
	}
}

func (found inventory) addNode(modules *entry, scopes bool) error {
	for name, module := range modules.children {
		text, err := module.children["package.json"].start(256 << 10)
		if err == nil && scopes && strings.HasPrefix(name, "@") {
			err = found.addNode(module, false)
		}
		if err != nil || len(found) == maxPackages {
			return err
		}
		var described struct{ Name, Version string }
		if json.Unmarshal([]byte(text), &described) == nil {
			found.add("npm", described.Name, described.Version)
		}
	}
	return nil
}
