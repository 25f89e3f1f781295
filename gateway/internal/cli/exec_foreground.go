package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// cleanupTimeout bounds a request that must be made even after an interrupt.
const cleanupTimeout = 10 * time.Second

// foreground runs the command over a socket, until it ends.
func (e *execution) foreground(ctx context.Context) error {
	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(interrupts)
	signal.Ignore(syscall.SIGPIPE)

	socket, err := e.Connect(ctx, e.session)
	if err != nil {
		return err
	}
	defer socket.Close()
	attachment, err := socket.Start(ctx, e.request, client.AttachOptions{Window: client.BulkWindow})
	if err != nil {
		if ctx.Err() != nil {
			_ = e.kill(ctx) // it may have started
		}
		return err
	}

	// From here on, an interrupt is for the command.
	ctx, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop(nil)
	stopOn := func(err error) {
		if err != nil {
			stop(err)
		}
	}
	if attachment.Process().Status == protocol.StatusRunning {
		wg.Go(func() { stopOn(e.forwardInterrupts(ctx, attachment, interrupts)) })
		wg.Go(func() { stopOn(socket.ResumeAfterShutdowns(ctx)) })
		if e.request.Stdin {
			// Nothing can interrupt a read of standard input, so this ends with the program.
			go func() { stopOn(e.feedOrKill(ctx, socket, attachment)) }()
		}
	}
	return e.copyOutput(ctx, attachment)
}

func (e *execution) copyOutput(ctx context.Context, attachment *client.Attachment) error {
	for {
		event, err := attachment.Next(ctx)
		switch {
		case event.Kind == client.EventExit:
			return e.report(ctx, *event.Process)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return fmt.Errorf("lost command %s: %w", e.request.ID, err)
		case e.json:
			continue
		}
		if err := e.printOutput(event, e.stderr); err != nil {
			_ = e.kill(ctx) // as a local command ends when its reader does
			if errors.Is(err, syscall.EPIPE) {
				return ExitStatus(exitBrokenPipe)
			}
			return err
		}
	}
}

// report says how the process ended, and returns that as the program's exit.
func (e *execution) report(ctx context.Context, process protocol.Process) error {
	code, words := ending(process)
	if !e.json {
		if words != "" {
			output.Notef(e.stderr, "command %s %s", process.ID, words)
		}
		return exitWith(code)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	result, err := e.Wait(ctx, e.session, process.ID, client.WaitOptions{})
	if err != nil {
		return err
	}
	if err := e.print(result); err != nil {
		return err
	}
	return exitWith(code)
}

func (e *execution) kill(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_, err := e.KillProcess(ctx, e.session, e.request.ID)
	return err
}

// feedOrKill does not leave the command waiting for input that cannot come.
func (e *execution) feedOrKill(ctx context.Context, socket *client.Socket, attachment *client.Attachment) error {
	var input commandInput = attachment
	if e.repeatable {
		input = e.Stdin(ctx, e.session, e.request.ID, stdinWriter)
	}
	err := feed(input, e.stdin)
	if status, _ := socket.Status(); err == nil || ctx.Err() != nil || status.Connection == client.Closed {
		return nil // the output says why a socket has closed
	}
	if !e.repeatable && e.kill(ctx) == nil {
		output.Notef(e.stderr, "%v", err)
		return nil
	}
	return fmt.Errorf("command %s is still waiting: %w", e.request.ID, err)
}

// forwardInterrupts passes on the first and kills at the second. A third ends this program.
func (e *execution) forwardInterrupts(ctx context.Context, a *client.Attachment, interrupts <-chan os.Signal) error {
	ctx, cancel := context.WithCancel(ctx)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer cancel()
	select {
	case first := <-interrupts:
		name := "INT"
		if first == syscall.SIGTERM {
			name = "TERM"
		}
		sending.Go(func() {
			err := a.Signal(ctx, name)
			if err != nil && ctx.Err() == nil && !errors.Is(err, protocol.ErrProcessEnded) {
				output.Notef(e.stderr, "send %s: %v; interrupt again to kill the command", name, err)
			}
		})
	case <-ctx.Done():
		return nil
	}
	select {
	case <-interrupts:
	case <-ctx.Done():
		return nil
	}
	signal.Reset(os.Interrupt, syscall.SIGTERM)
	if err := e.kill(ctx); err != nil {
		return fmt.Errorf("command %s may still be running: %w", e.request.ID, err)
	}
	return nil
}
