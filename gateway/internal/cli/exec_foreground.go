package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	commandWindow    = 4 << 20 // unread output, enough to fill a long link
	lastWordsTimeout = 10 * time.Second
	resumeEvery      = 2 * time.Second
)

func freshProcessID() string { return "p_" + strings.ToLower(rand.Text()[:16]) }

// lastWords is for a request that must be made even after an interrupt.
func lastWords(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), lastWordsTimeout)
}

// foreground runs the command over a socket, until it ends.
func (e *execution) foreground(cmd *cobra.Command) error {
	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(interrupts)
	signal.Ignore(syscall.SIGPIPE)

	socket, err := e.Connect(cmd.Context(), e.session)
	if err != nil {
		return err
	}
	defer socket.Close()
	attachment, err := socket.Start(cmd.Context(), e.request, client.AttachOptions{Window: commandWindow})
	if err != nil {
		if cmd.Context().Err() != nil {
			_ = e.kill(cmd.Context()) // it may have started
		}
		return err
	}

	// From here on, an interrupt is for the command.
	ctx, stop := context.WithCancelCause(context.WithoutCancel(cmd.Context()))
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop(nil)
	stopIfFails := func(task func() error) func() {
		return func() {
			if err := task(); err != nil {
				stop(err)
			}
		}
	}
	if attachment.Process().Status == protocol.StatusRunning {
		wg.Go(stopIfFails(func() error { return e.forwardInterrupts(ctx, attachment, interrupts) }))
		wg.Go(stopIfFails(func() error { return e.outlastHosts(ctx, socket) }))
		if e.request.Stdin {
			// Nothing can interrupt a read of standard input, so this ends with the program.
			go stopIfFails(func() error { return e.feedOrKill(ctx, cmd, socket, attachment) })()
		}
	}

	printer := outputPrinter{stdout: cmd.OutOrStdout(), stderr: e.stderr}
	for {
		event, err := attachment.Next(ctx)
		switch {
		case event.Kind == client.EventExit:
			return e.report(cmd, *event.Process)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return fmt.Errorf("lost command %s: %w", e.request.ID, err)
		case e.json:
			continue
		}
		if err := printer.print(event); err != nil {
			_ = e.kill(ctx) // as a local command ends when its reader does
			if errors.Is(err, syscall.EPIPE) {
				return ExitStatus(exitBrokenPipe)
			}
			return err
		}
	}
}

func (e *execution) kill(ctx context.Context) error {
	ctx, cancel := lastWords(ctx)
	defer cancel()
	_, err := e.KillProcess(ctx, e.session, e.request.ID)
	return err
}

// feedOrKill does not leave the command waiting for input that cannot come.
func (e *execution) feedOrKill(ctx context.Context, cmd *cobra.Command, socket *client.Socket, attachment *client.Attachment) error {
	var input commandInput = attachment
	if e.repeatable {
		input = e.postedInput(ctx)
	}
	err := feed(input, cmd.InOrStdin())
	if status, _ := socket.Status(); err == nil || ctx.Err() != nil || status.Connection == client.Closed {
		return nil // the output says why a socket has closed
	}
	if !e.repeatable && e.kill(ctx) == nil {
		notef(e.stderr, "%v", err)
		return nil
	}
	return fmt.Errorf("command %s is still waiting: %w", e.request.ID, err)
}

// forwardInterrupts passes on the first and kills at the second. A third ends this program.
func (e *execution) forwardInterrupts(ctx context.Context, attachment *client.Attachment, interrupts <-chan os.Signal) error {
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
			if err := attachment.Signal(ctx, name); err != nil && ctx.Err() == nil && !errors.Is(err, protocol.ErrProcessEnded) {
				notef(e.stderr, "send %s: %v; interrupt again to kill the command", name, err)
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

// outlastHosts resumes the session whenever a host that stops has paused it,
// for as long as waiting can help. A pause that someone asked for stands.
func (e *execution) outlastHosts(ctx context.Context, socket *client.Socket) error {
	for {
		status, changed := socket.Status()
		var again <-chan time.Time
		if s := status.Session; status.Connection == client.Connected && s.State == protocol.StatePaused && s.Reason == protocol.ReasonShutdown {
			_, err := e.ResumeSession(ctx, e.session)
			if p, refused := errors.AsType[*protocol.Problem](err); refused && !p.CloseCode().Retry() {
				return fmt.Errorf("resume the session of command %s, whose host stopped: %w", e.request.ID, err)
			} else if err != nil {
				again = time.After(resumeEvery)
			}
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return nil
		}
	}
}
