//go:build linux

package qemu

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"
)

// monitorTimeout bounds one command. None of ours does real work.
const monitorTimeout = 30 * time.Second

// monitor speaks QMP, one command at a time.
type monitor struct {
	socket  *os.File
	replies *bufio.Reader
	lastID  int
}

func newMonitor(socket *os.File) *monitor {
	return &monitor{socket: socket, replies: bufio.NewReaderSize(socket, 16<<10)}
}

// execute runs a command and reads its result. It is not interrupted half-way,
// which would leave the machine's state unknown.
func (m *monitor) execute(command string, arguments map[string]any, result any) error {
	m.lastID++
	request := map[string]any{"execute": command, "id": m.lastID}
	if arguments != nil {
		request["arguments"] = arguments
	}
	if err := m.socket.SetDeadline(time.Now().Add(monitorTimeout)); err != nil {
		return err
	}
	if err := json.NewEncoder(m.socket).Encode(request); err != nil {
		return err
	}
	for {
		line, err := m.replies.ReadSlice('\n')
		if err != nil {
			return err
		}
		var reply struct {
			ID     int
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := json.Unmarshal(line, &reply); {
		case err != nil:
			return err
		case reply.ID != m.lastID: // the greeting, or an event
		case reply.Error != nil:
			return fmt.Errorf("QEMU says: %s", reply.Error.Desc)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}

func poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, monitorTimeout)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Millisecond):
		}
	}
}
