package image

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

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

// WriteInitramfs writes an uncompressed newc cpio archive with agent as /init,
// and in /modules the kernel modules that it must load in name order.
func (i Image) WriteInitramfs(w io.Writer, agent []byte) error {
	if len(agent) == 0 {
		return errors.New("write initramfs: the agent is empty")
	}
	modules, err := os.ReadFile(i.path(ModulesFile))
	if err != nil {
		return fmt.Errorf("write initramfs: %w", err)
	}
	if !bytes.HasSuffix(modules, cpioTrailer.header()) {
		return fmt.Errorf("write initramfs: %s is not a whole cpio archive", i.path(ModulesFile))
	}
	defaults, err := i.defaultsEntry()
	if err != nil {
		return fmt.Errorf("write initramfs: %w", err)
	}
	err = writeCPIO(w, append(defaults,
		cpioEntry{name: "dev", mode: cpioDir},
		cpioEntry{name: "dev/console", mode: cpioDevice, major: 5, minor: 1},
		cpioEntry{name: "proc", mode: cpioDir},
		cpioEntry{name: "sys", mode: cpioDir},
		cpioEntry{name: "init", mode: cpioProgram, data: agent},
	)...)
	if err == nil {
		_, err = w.Write(modules) // its trailer ends the whole archive
	}
	if err != nil {
		return fmt.Errorf("write initramfs: %w", err)
	}
	return nil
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

func writeCPIO(w io.Writer, entries ...cpioEntry) error {
	for _, entry := range entries {
		for _, part := range [][]byte{entry.header(), entry.data, cpioPadding(len(entry.data))} {
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e cpioEntry) header() []byte {
	header := []byte("070701")
	// Inode, mode, owner, group, links, date, size, the device it is on, the
	// device it is, the length of its name, checksum.
	for _, field := range []uint32{0, e.mode, 0, 0, 1, 0, uint32(len(e.data)), 0, 0, e.major, e.minor, uint32(len(e.name) + 1), 0} {
		header = fmt.Appendf(header, "%08X", field)
	}
	header = append(header, e.name+"\x00"...)
	return append(header, cpioPadding(len(header))...)
}

// cpioPadding returns the zeros that bring length to a multiple of four.
func cpioPadding(length int) []byte { return make([]byte, -length&3) }
