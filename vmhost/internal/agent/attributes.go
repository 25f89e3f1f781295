//go:build linux

package agent

import (
	"errors"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
)

// attributeNames returns, in order, the names of the extended attributes that start with prefix.
func (h handle) attributeNames(prefix string) ([]string, error) {
	size, err := unix.Listxattr(h.alias(), nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	buffer := make([]byte, 64<<10) // the most that the kernel gives
	size, err = unix.Listxattr(h.alias(), buffer)
	if err != nil {
		return nil, err
	}
	names := strings.Split(string(buffer[:size]), "\x00")
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), nil
}

// attributes returns those of the user's that can be read, are text, and fit the limits.
func (h handle) attributes() map[string]string {
	names, _ := h.attributeNames(protocol.AttributeSpace)
	if len(names) == 0 {
		return nil
	}
	found := map[string]string{}
	buffer := make([]byte, protocol.MaxAttributeBytes)
	left := len(buffer)
	for _, name := range names[:min(len(names), protocol.MaxAttributes)] {
		size, err := unix.Getxattr(h.alias(), name, buffer)
		if err == nil && len(name)+size <= left && utf8.ValidString(name) && utf8.Valid(buffer[:size]) {
			found[name] = string(buffer[:size])
			left -= len(name) + size
		}
	}
	return found
}

func (d draft) changeAttributes(change protocol.AttributeChange) error {
	if change.IsZero() {
		return nil
	}
	file, err := d.target.OpenFile(d.name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return changeAttributes(file, change)
}

func changeAttributes(file *os.File, change protocol.AttributeChange) error {
	h := handle{File: file}
	if change.Clear != "" {
		names, err := h.attributeNames(change.Clear)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := unix.Removexattr(h.alias(), name); err != nil {
				return err
			}
		}
	}
	for name, value := range change.Set {
		err := unix.Setxattr(h.alias(), name, []byte(value), 0)
		if errors.Is(err, unix.ENOTSUP) {
			return protocol.ErrConflict.Errorf("the file system there keeps no extended attributes")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
