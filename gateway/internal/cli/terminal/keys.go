package terminal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

const (
	// maxTypeAhead bounds the input that waits for a terminal that takes none.
	maxTypeAhead = 32 << 20
	// lastKeysTimeout is how long a detach waits for the keys before it to be taken.
	lastKeysTimeout = 250 * time.Millisecond
)

// ErrDetached is the end of [Interact] when the user pressed the key.
var ErrDetached = errors.New("detached")

// DetachKey is the character that, with Ctrl, detaches. It is a flag value.
type DetachKey byte

// The key that is none, and the usual one.
const (
	NoDetachKey      DetachKey = 0
	DefaultDetachKey DetachKey = ']'
)

func (k *DetachKey) Type() string { return "key" }

func (k *DetachKey) String() string {
	if *k == NoDetachKey {
		return "none"
	}
	return "ctrl-" + string(rune(*k))
}

func (k *DetachKey) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "none" {
		*k = NoDetachKey
		return nil
	}
	// Ctrl with h, i, j, m or [ is Backspace, Tab, Enter or Escape.
	name, ok := strings.CutPrefix(text, "ctrl-")
	if !ok || len(name) != 1 || !strings.Contains(`abcdefgklnopqrstuvwxyz\]^_`, name) {
		return errors.New(`expected "none", or "ctrl-" and one of \ ] ^ _ or a letter other than h, i, j and m`)
	}
	*k = DetachKey(name[0])
	return nil
}

// index returns where the key is in input, or -1. Editors ask terminals to
// report Ctrl in xterm's or kitty's longer form, so those count too.
func (k *DetachKey) index(input []byte) int {
	if *k == NoDetachKey {
		return -1
	}
	key := byte(*k)
	forms := [][]byte{{key & 0x1f}, fmt.Appendf(nil, "\x1b[27;5;%d~", key), fmt.Appendf(nil, "\x1b[%d;5u", key)}
	first := -1
	for _, form := range forms {
		if i := bytes.Index(input, form); i >= 0 && (first < 0 || i < first) {
			first = i
		}
	}
	return first
}

// forwardKeys copies the keyboard to the terminal, and returns ErrDetached at
// the key. It reads on while the terminal blocks, so that the key is always seen.
func forwardKeys(terminal io.Writer, keyboard io.Reader, key DetachKey) error {
	var mu sync.Mutex
	var waiting bytes.Buffer
	typed := make(chan struct{}, 1)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		chunk := make([]byte, 32<<10)
		for range typed {
			for {
				mu.Lock()
				n, _ := waiting.Read(chunk)
				mu.Unlock()
				if n == 0 {
					break
				}
				// A terminal that refuses input has ended, which its output reports.
				_, _ = terminal.Write(chunk[:n])
			}
		}
	}()
	defer func() {
		close(typed)
		select {
		case <-sent:
		case <-time.After(lastKeysTimeout): // the write ends when the socket closes
		}
	}()

	buffer := make([]byte, 32<<10)
	for {
		n, err := keyboard.Read(buffer)
		if err != nil {
			err = fmt.Errorf("read the keyboard: %w", err)
		}
		if i := key.index(buffer[:n]); i >= 0 {
			n, err = i, ErrDetached
		}
		mu.Lock()
		waiting.Write(buffer[:n])
		if waiting.Len() > maxTypeAhead {
			err = fmt.Errorf("over %d MiB of input is waiting, and the terminal is not taking it", maxTypeAhead>>20)
		}
		mu.Unlock()
		select {
		case typed <- struct{}{}:
		default:
		}
		if err != nil {
			return err
		}
	}
}
