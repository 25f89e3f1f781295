package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/gateway/internal/cli/terminal"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// sessionEndingTimeout is longer than the time that a host gives other channels to finish.
const sessionEndingTimeout = 3 * time.Second

// shell is one run of berth shell.
type shell struct {
	*call
	terminal string // that the user gave, if any
	fresh    bool
	detach   terminal.DetachKey

	notes      io.Writer
	session    string
	socket     *client.Socket
	attachment *client.Attachment
}

func shellCommand() *cobra.Command {
	cmd := NewCommand("shell [ID]", cobra.MaximumNArgs(1), "Open a terminal in a session")
	cmd.Long = `Open a terminal in a session. With no ID, use the newest session, or create one.

The terminal outlives this command: detach, and "berth shell" returns to it. A lost
connection mends itself. The window's title says when the session is asleep, waking or
out of reach. The exit code is the shell's. A watch token attaches read-only.

When standard input is not a terminal, it is typed into a new 80x24 terminal and
followed by Ctrl-D. With --json, how the visit ended goes to standard error as JSON.`
	cmd.Example = `  berth shell
  berth shell ID --terminal build
  berth shell --new --detach-key ctrl-q
  echo 'uname -a' | berth shell ID`
	s := &shell{detach: terminal.DefaultDetachKey}
	cmd.Flags().Var(trimmedFlag(&s.terminal), "terminal", "the `NAME` of the terminal to open or start (default main)")
	cmd.Flags().BoolVar(&s.fresh, "new", false, "start another terminal")
	cmd.Flags().Var(&s.detach, "detach-key", `the key that leaves the terminal running, or "none"`)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if s.terminal == "" {
			return nil
		}
		return protocol.CheckName("--terminal", s.terminal)
	}
	return clientVerb(cmd, s.run)
}

func (s *shell) run(ctx context.Context, c *call) (err error) {
	s.call = c
	s.notes = c.stderr
	if c.json {
		s.notes = io.Discard
	}
	s.session, err = c.chooseSession(ctx, s.notes)
	if err != nil {
		return err
	}
	s.socket, err = c.Connect(ctx, s.session)
	if err != nil {
		return err
	}
	defer s.socket.Close()
	status, _ := s.socket.Status()

	if !term.IsTerminal(int(os.Stdin.Fd())) {
		if err := s.open(ctx, status.ReadOnly, false, terminal.DefaultSize); err != nil {
			return err
		}
		if status.ReadOnly {
			c.stdin = nil
		}
		return s.report(ctx, terminal.Pipe(ctx, s.attachment, c.stdin, c.stdout, c.stderr))
	}
	size := terminal.WindowSize()
	if err := s.open(ctx, status.ReadOnly, true, size); err != nil {
		return err
	}
	if s.detach != terminal.NoDetachKey {
		output.Notef(s.notes, "terminal %s; %s detaches", s.attachment.Process().ID, &s.detach)
	}
	return s.report(ctx, terminal.Interact(ctx, s.socket, s.attachment, size, s.detach))
}

func (s *shell) open(ctx context.Context, readOnly, interactive bool, size protocol.Size) error {
	if readOnly && s.fresh {
		return errors.New("a watch token cannot start a terminal")
	}
	processes, err := s.Processes(ctx, s.session)
	if err != nil {
		return err
	}
	if readOnly {
		name := cmp.Or(s.terminal, terminalToView(processes))
		if name == "" {
			return fmt.Errorf("session %s has no terminal to watch", s.session)
		}
		s.attachment, err = s.socket.Attach(ctx, name, client.AttachOptions{Screen: interactive})
		return err
	}
	if !interactive {
		s.terminal = cmp.Or(s.terminal, freshName("pipe"))
	}
	name, err := terminalToOpen(processes, s.terminal, s.fresh || !interactive)
	if err != nil {
		return err
	}
	request := protocol.ProcessRequest{ID: name, PTY: &size}
	s.attachment, err = s.socket.Start(ctx, request, client.AttachOptions{Screen: interactive, Size: &size})
	return err
}

// report says how the terminal was left, with err, and returns that as the program's exit.
func (s *shell) report(ctx context.Context, err error) error {
	process := s.attachment.Process()
	if err == nil && process.ExitCode == nil && process.Signal == "" {
		err = s.sessionEnding(ctx)
	}
	detached := errors.Is(err, terminal.ErrDetached)
	if err != nil && !detached {
		return fmt.Errorf("lost terminal %s of session %s: %w", process.ID, s.session, err)
	}
	result := map[string]any{"session": s.session, "detached": detached, "process": process}
	if err := output.Result(s.stderr, s.json, result); err != nil {
		return err
	}
	if detached {
		output.Notef(s.notes, `detached; return with "berth shell %s --terminal %s"`, s.session, process.ID)
		return nil
	}
	if process.ExitCode == nil {
		output.Notef(s.notes, "terminal %s ended: %s", process.ID, describeStatus(process))
	}
	return exitWith(shellExitCode(process))
}

// sessionEnding returns why the socket closes, if it soon does. A terminal that
// ends with neither code nor signal has usually gone with its session.
func (s *shell) sessionEnding(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sessionEndingTimeout)
	defer cancel()
	for status := range s.socket.Statuses(ctx) {
		if status.Connection == client.Closed {
			return status.Err
		}
	}
	return nil
}
