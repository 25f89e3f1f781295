package image

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Modes of cpio entries: a file type and its permissions.
const (
	cpioDir     = 0o040755
	cpioFile    = 0o100644
	cpioProgram = 0o100755
	cpioDevice  = 0o020600
)

// A cpioEntry belongs to root and has no date, so equal input packs to equal bytes.
type cpioEntry struct {
	name         string
	mode         uint32
	major, minor uint32
	data         []byte
}

var cpioTrailer = cpioEntry{name: "TRAILER!!!"}

// Initramfs returns an uncompressed newc cpio archive with agent as /init,
// and in /modules the kernel modules that it must load in name order.
func (i Image) Initramfs(agent []byte) ([]byte, error) {
	if len(agent) == 0 {
		return nil, errors.New("the agent is empty")
	}
	modules, err := os.ReadFile(i.path(ModulesFile))
	if err != nil {
		return nil, err
	}
	if !bytes.HasSuffix(modules, cpioTrailer.header()) {
		return nil, fmt.Errorf("%s is not a whole cpio archive", i.path(ModulesFile))
	}
	info, err := i.Info()
	if err != nil {
		return nil, err
	}
	var entries []cpioEntry
	if !info.BuiltIn() { // or the agent knows the defaults
		defaults, err := json.Marshal(info.Defaults)
		if err != nil {
			return nil, err
		}
		entries = append(entries, cpioEntry{name: guest.DefaultsFile, mode: cpioFile, data: defaults})
	}
	archive := packCPIO(append(entries,
		cpioEntry{name: "dev", mode: cpioDir},
		cpioEntry{name: "dev/console", mode: cpioDevice, major: 5, minor: 1},
		cpioEntry{name: "proc", mode: cpioDir},
		cpioEntry{name: "sys", mode: cpioDir},
		cpioEntry{name: "init", mode: cpioProgram, data: agent},
	))
	return append(archive, modules...), nil // their trailer ends the whole archive
}

func packCPIO(entries []cpioEntry) (archive []byte) {
	for _, entry := range entries {
		archive = slices.Concat(archive, entry.header(), entry.data, cpioPadding(len(entry.data)))
	}
	return archive
}

func (e cpioEntry) header() []byte {
	header := []byte("070701")
	// Inode, mode, owner, group, links, date, size, the device it is on, the
	// device it is, the length of its name, checksum.
	size, nameSize := uint32(len(e.data)), uint32(len(e.name)+1)
	for _, field := range []uint32{0, e.mode, 0, 0, 1, 0, size, 0, 0, e.major, e.minor, nameSize, 0} {
		header = fmt.Appendf(header, "%08X", field)
	}
	header = append(header, e.name+"\x00"...)
	return append(header, cpioPadding(len(header))...)
}

// cpioPadding returns the zeros that bring length to a multiple of four.
func cpioPadding(length int) []byte { return make([]byte, -length&3) }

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
