//go:build linux

package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// startLog takes the start command's output, which no host follows.
	startLog     = "/tmp/start.log"
	startLogTail = 1500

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
	err := runUntilReady(timed, link, command)
	if failure, ok := errors.AsType[startFailure](err); ok {
		output := readStartLog(parent, link)
		return protocol.ErrBuildFailed.Errorf("the start command %s; its output ended: %q", failure, output)
	}
	if refusal, ok := errors.AsType[*protocol.Problem](err); ok {
		return protocol.ErrBuildFailed.Errorf("the start command cannot run: %s", refusal.Detail)
	}
	return err
}

func runUntilReady(ctx context.Context, link *guest.Link, command protocol.StartCommand) error {
	var following sync.WaitGroup
	defer following.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	request := guest.Start{Key: startKey, Command: "exec >" + startLog + " 2>&1\n" + command.Command}
	// Starting it here, and again in Run, puts it before the first test of readiness.
	if _, err := link.Call(ctx, guest.Request{Start: &request}); err != nil {
		return err
	}
	following.Go(func() {
		_, exit, err := link.Run(ctx, request)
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

// readStartLog returns the end of the log, or as much as it can get.
func readStartLog(ctx context.Context, link *guest.Link) string {
	end := &guest.Range{First: -startLogTail, Last: math.MaxInt64}
	stream, err := link.Open(guest.Request{File: &guest.File{Op: guest.OpRead, Path: startLog, Range: end}})
	if err != nil {
		return ""
	}
	transfer := guest.NewTransfer(stream, 0)
	defer transfer.Close()
	defer context.AfterFunc(ctx, func() { transfer.Abort(context.Cause(ctx)) })()
	if _, err := transfer.Reply(); err != nil {
		return ""
	}
	tail, _ := io.ReadAll(io.LimitReader(transfer, startLogTail))
	return strings.TrimSpace(string(tail))
}
