//go:build linux

package agent

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/berth-sh/berth/protocol"
)

const (
	// maxHeldChanges is the bytes of changes that may wait for a poll.
	maxHeldChanges = 1 << 20
	maxPollBytes   = 256
)

// polledWatch answers each line of its input with every change that was made before that line, and not yet told.
type polledWatch struct {
	tree   *watchTree
	events *backlog
	out    io.Writer

	held       bytes.Buffer
	overflowed bool
}

// run returns why it has ended, after which the program must exit: nothing else ends its reading of input.
func (w *polledWatch) run(input io.Reader, within time.Duration) error {
	w.tree.report = func(op, path string) { w.hold(protocol.FileChange{Op: op, Path: path}) }
	if err := w.tree.begin(opReady); err != nil {
		return err
	}
	if _, err := w.held.WriteTo(w.out); err != nil {
		return err
	}
	polls := make(chan string)
	go readPolls(input, polls)
	expired := time.NewTimer(within)
	for {
		var err error
		select {
		case <-w.events.more:
			err = w.events.drainInto(w.tree)
		case poll, open := <-polls:
			if !open {
				return errors.New("the watch's input has ended, or has a line that is too long")
			}
			err = w.answer(poll)
			expired.Reset(within)
		case <-expired.C:
			return fmt.Errorf("the watch was not polled for %s", within)
		}
		if err != nil {
			return err
		}
	}
}

func readPolls(input io.Reader, polls chan<- string) {
	defer close(polls)
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, maxPollBytes)
	for lines.Scan() {
		polls <- lines.Text()
	}
}

func (w *polledWatch) hold(change protocol.FileChange) {
	if w.held.Len() > maxHeldChanges {
		w.overflowed = true
		return
	}
	_ = json.NewEncoder(&w.held).Encode(change) // plain fields, into memory
}

func (w *polledWatch) answer(poll string) error {
	_ = w.events.collect() // drainInto reports a failure
	if err := w.events.drainInto(w.tree); err != nil {
		return err
	}
	lines := json.NewEncoder(&w.held)
	if w.overflowed {
		w.overflowed = false
		_ = lines.Encode(protocol.FileChange{Op: opOverflow, Path: w.tree.target})
	}
	_ = lines.Encode(protocol.FileChange{Op: opPolled, Path: w.tree.target, Poll: poll})
	_, err := w.held.WriteTo(w.out)
	return err
}
