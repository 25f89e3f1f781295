//go:build linux

package template

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// quotedOutput is how much of its output a failure quotes.
	quotedOutput = 1500
	// keptOutput is how much of each stream stays with the agent, for the sessions that are clones of the base.
	keptOutput = guest.PipeWindow / 2

	usualStartTimeout = 2 * time.Minute
	readyInterval     = 250 * time.Millisecond
	// startGrace is how long a command with no test of readiness has to fail.
	startGrace = 2 * time.Second
)

// startFailure is what a start command did wrong, as opposed to what went wrong around it.
type startFailure string

func (f startFailure) Error() string { return string(f) }

// start returns once the command is ready, and leaves it running. It may also
// succeed and end, as one does that puts a server in the background.
func start(parent context.Context, link *guest.Link, command protocol.StartCommand) error {
	timeout := cmp.Or(command.Timeout.Std(), usualStartTimeout)
	timed, stop := context.WithTimeoutCause(parent, timeout, startFailure("was not ready after "+timeout.String()))
	defer stop()
	var output []byte
	err := runUntilReady(timed, link, command, func(more []byte) {
		output = append(output, more...)
		output = output[max(0, len(output)-quotedOutput):]
	})
	if failure, ok := errors.AsType[startFailure](err); ok {
		tail := bytes.TrimSpace(output)
		return protocol.ErrBuildFailed.Errorf("the start command %s; its output ended: %q", failure, tail)
	}
	if refusal, ok := errors.AsType[*protocol.Problem](err); ok {
		return protocol.ErrBuildFailed.Errorf("the start command cannot run: %s", refusal.Detail)
	}
	return err
}

func runUntilReady(ctx context.Context, link *guest.Link, command protocol.StartCommand, printed func([]byte)) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	request := guest.Start{Key: guest.TemplateStartKey, Command: command.Command}
	if _, err := link.Call(ctx, guest.Request{Start: &request}); err != nil {
		return err
	}
	following.Go(func() {
		exit, err := followStart(ctx, link, printed)
		switch {
		case err != nil:
			fail(err)
		case exit.Signal != "":
			fail(startFailure(fmt.Sprintf("was ended by the signal %.20s", exit.Signal)))
		case exit.Code != 0:
			fail(startFailure(fmt.Sprintf("ended with code %d", exit.Code)))
		}
	})
	err := awaitReady(ctx, link, command)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func awaitReady(ctx context.Context, link *guest.Link, command protocol.StartCommand) error {
	wait := readyInterval
	if command.Ready == "" && command.Port == 0 {
		wait = startGrace
	}
	for key := firstReadyKey; ; key++ {
		if err := cluster.Sleep(ctx, wait); err != nil {
			return err
		}
		if ready, err := isReady(ctx, link, command, key); ready || err != nil {
			return err
		}
	}
}

func isReady(ctx context.Context, link *guest.Link, command protocol.StartCommand, key guest.Key) (bool, error) {
	if command.Port != 0 {
		conn, err := link.DialPort(ctx, command.Port)
		if errors.Is(err, protocol.ErrPortClosed) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		_ = conn.Close() // it carried nothing
	}
	if command.Ready == "" {
		return true, nil
	}
	_, exit, err := link.Run(ctx, guest.Start{Key: key, Command: "exec >/dev/null 2>&1\n" + command.Ready})
	return err == nil && exit.Code == 0 && exit.Signal == "", err
}

// followStart returns how the start command has ended. The agent goes on knowing it.
func followStart(ctx context.Context, link *guest.Link, printed func([]byte)) (exit guest.Exit, err error) {
	stream, err := link.Open(guest.Request{Follow: &guest.Follow{Key: guest.TemplateStartKey}})
	if err != nil {
		return exit, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	for {
		m, err := stream.Receive()
		if err != nil {
			return exit, err
		}
		if m.Kind == guest.KindExit {
			return exit, json.Unmarshal(m.Data, &exit)
		}
		if m.Kind != guest.KindOutput && m.Kind != guest.KindOutput+1 {
			return exit, guest.ErrGarbled
		}
		printed(m.Data)
		if surplus := m.Offset + int64(len(m.Data)) - keptOutput; surplus > 0 {
			ack := guest.Message{Kind: guest.KindOutputAck + m.Kind - guest.KindOutput, Offset: surplus}
			if err := stream.Send(ack); err != nil {
				return exit, err
			}
		}
	}
}
