package image

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

type wantedModule struct {
	name     string
	optional bool // a kernel may lack it
}

// packModules returns a cpio archive of bootModules, named in load order.
func packModules(handoff map[string][]byte) ([]byte, error) {
	dep, builtin := handoff["modules/modules.dep"], handoff["modules/modules.builtin"]
	files, err := loadOrder(bootModules, string(dep), string(builtin))
	if err != nil {
		return nil, err
	}
	entries := []cpioEntry{{name: "modules", mode: cpioDir}}
	for n, file := range files {
		elf, err := unpackELF(handoff["modules/"+file])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		name := fmt.Sprintf("modules/%02d-%s.ko", n+1, moduleName(file))
		entries = append(entries, cpioEntry{name: name, mode: cpioFile, data: elf})
	}
	return packCPIO(append(entries, cpioTrailer)), nil
}

// loadOrder returns the files of the wanted modules, each once and after all it
// needs, given a kernel's modules.dep and modules.builtin.
func loadOrder(wanted []wantedModule, dep, builtin string) ([]string, error) {
	// A line of modules.dep lists a module and all it needs, in reverse load order.
	chains := map[string][]string{}
	for line := range strings.Lines(dep) {
		if chain := strings.Fields(strings.Replace(line, ":", " ", 1)); len(chain) > 0 {
			chains[moduleName(chain[0])] = chain
		}
	}
	for file := range strings.FieldsSeq(builtin) {
		chains[moduleName(file)] = nil
	}
	var order []string
	for _, module := range wanted {
		chain, ok := chains[module.name]
		if !ok && !module.optional {
			return nil, fmt.Errorf("the kernel has no %s, built in or as a module", module.name)
		}
		for _, file := range slices.Backward(chain) {
			if !slices.Contains(order, file) {
				order = append(order, file)
			}
		}
	}
	return order, nil
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}
