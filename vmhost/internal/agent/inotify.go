//go:build linux

package agent

import (
	"encoding/binary"
	"iter"
	"regexp"

	"golang.org/x/sys/unix"
)

// fileEvent is one event of inotify. Its name is empty if it concerns the watched folder itself.
type fileEvent struct {
	watch        int
	mask, cookie uint32
	name         string
}

func (e fileEvent) has(flags uint32) bool { return e.mask&flags != 0 }

// fileEvents yields the events in what one read of inotify returned.
func fileEvents(data []byte) iter.Seq[fileEvent] {
	return func(yield func(fileEvent) bool) {
		for len(data) > 0 {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
			event := fileEvent{
				watch:  int(int32(binary.NativeEndian.Uint32(data))),
				mask:   binary.NativeEndian.Uint32(data[4:]),
				cookie: binary.NativeEndian.Uint32(data[8:]),
				name:   unix.ByteSliceToString(data[unix.SizeofInotifyEvent:end]),
			}
			if !yield(event) {
				return
			}
			data = data[end:]
		}
	}
}

// temporaryName matches the names under which archive.Replace writes a file before it has its own.
var temporaryName = regexp.MustCompile(`^\.berth-[A-Z2-7]{26}$`)
