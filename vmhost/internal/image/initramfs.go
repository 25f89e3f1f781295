package image

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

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
	defaults, err := i.defaultsEntry()
	if err != nil {
		return nil, err
	}
	archive := packCPIO(append(defaults,
		cpioEntry{name: "dev", mode: cpioDir},
		cpioEntry{name: "dev/console", mode: cpioDevice, major: 5, minor: 1},
		cpioEntry{name: "proc", mode: cpioDir},
		cpioEntry{name: "sys", mode: cpioDir},
		cpioEntry{name: "init", mode: cpioProgram, data: agent},
	))
	return append(archive, modules...), nil // their trailer ends the whole archive
}

// defaultsEntry returns none for the built-in image, whose defaults the agent knows.
func (i Image) defaultsEntry() ([]cpioEntry, error) {
	info, err := i.Info()
	if err != nil || info.BuiltIn() {
		return nil, err
	}
	data, err := json.Marshal(info.Defaults)
	return []cpioEntry{{name: guest.DefaultsFile, mode: cpioFile, data: data}}, err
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
