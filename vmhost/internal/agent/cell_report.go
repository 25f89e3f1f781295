//go:build linux

package agent

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Of a stream that is too long, a cell reports the head as it comes, and the tail when it ends.
const (
	cellTailBytes = 64 << 10
	cellHeadBytes = protocol.MaxCellTextBytes - cellTailBytes
)

// reporter writes the [guest.CellReport] lines of one cell. A write fails only once nobody follows the cell.
type reporter struct {
	mu          sync.Mutex
	to          io.Writer
	texts       [2]cellText
	results     int
	resultBytes int64
	dropped     bool
}

// cellText is one of a cell's streams.
type cellText struct {
	sent    int
	unsent  []byte // the start of a character or, once the head is full, the tail
	full    bool
	omitted int64
}

func (r *reporter) report(report guest.CellReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.write(report)
}

func (r *reporter) write(report guest.CellReport) {
	encoder := json.NewEncoder(r.to)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(report)
}

func (r *reporter) writeText(index int, text []byte, omitted int64) {
	switch {
	case len(text) == 0:
	case index == 0:
		r.write(guest.CellReport{Stdout: string(text), Omitted: omitted})
	default:
		r.write(guest.CellReport{Stderr: string(text), Omitted: omitted})
	}
}

func (r *reporter) text(index int, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &r.texts[index]
	t.unsent = append(t.unsent, data...)
	t.full = t.full || t.sent+len(t.unsent) > cellHeadBytes
	if t.full {
		surplus := max(0, len(t.unsent)-cellTailBytes)
		t.omitted += int64(surplus)
		t.unsent = t.unsent[:copy(t.unsent, t.unsent[surplus:])]
		return
	}
	whole := wholeRunes(t.unsent)
	r.writeText(index, t.unsent[:whole], 0)
	t.sent += whole
	t.unsent = t.unsent[:copy(t.unsent, t.unsent[whole:])]
}

// wholeRunes returns the length of data without an unfinished character at its end.
func wholeRunes(data []byte) int {
	for i := max(0, len(data)-utf8.UTFMax+1); i < len(data); i++ {
		if !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}

// flush follows the last text.
func (r *reporter) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, t := range r.texts {
		r.writeText(i, t.unsent, t.omitted)
	}
}

// result passes on size bytes of JSON without holding them, unless they are past the limits.
func (r *reporter) result(from io.Reader, size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.results == protocol.MaxCellResults || r.resultBytes+size > protocol.MaxCellResultsBytes {
		if !r.dropped {
			r.dropped = true
			r.write(guest.CellReport{Dropped: true})
		}
		return
	}
	r.results++
	r.resultBytes += size
	_, _ = io.WriteString(r.to, `{"result":`)
	_, _ = io.CopyN(r.to, from, size) // the host drops what is not whole
	_, _ = io.WriteString(r.to, "}\n")
}

// streams reads a program's stdout and stderr for as long as anything can write to them.
// What comes while no cell listens is dropped.
type streams struct {
	files [2]*os.File

	mu       sync.Mutex // held from a read until its bytes have been reported
	listener textListener
	buffer   []byte
}

// textListener is given what comes on stdout, at index 0, and on stderr.
type textListener interface{ text(index int, data []byte) }

// read is called once, and returns at once.
func (s *streams) read(first textListener) {
	s.listener, s.buffer = first, make([]byte, 32<<10)
	for i, file := range s.files {
		go func() {
			defer file.Close()
			raw, _ := file.SyscallConn() // fails only for nil
			for open := true; open; {
				err := raw.Read(func(fd uintptr) (done bool) {
					s.mu.Lock()
					defer s.mu.Unlock()
					n, err := s.pass(i, int(fd))
					open = n > 0 || errors.Is(err, unix.EINTR)
					return !errors.Is(err, unix.EAGAIN)
				})
				open = open && err == nil
			}
		}()
	}
}

func (s *streams) pass(index, fd int) (int, error) {
	n, err := unix.Read(fd, s.buffer)
	if n > 0 && s.listener != nil {
		s.listener.text(index, s.buffer[:n])
	}
	return n, err
}

// drain passes on what has been written so far, and what comes later to next.
func (s *streams) drain(next textListener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, file := range s.files {
		_ = withDescriptor(file, func(fd int) error { // fails once it has ended, and been read whole
			left, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
			for n := 1; left > 0 && n > 0; left -= n {
				n, err = s.pass(i, fd)
			}
			return err
		})
	}
	s.listener = next
}
