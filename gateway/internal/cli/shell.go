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

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// sessionEndingTimeout outlasts the time that a host gives other channels to finish.
const sessionEndingTimeout = 3 * time.Second

type shellOptions struct {
	terminal string
	fresh    bool
	detach   detachKey
}

// shell is one visit to a terminal of a session.
type shell struct {
	socket     *client.Socket
	attachment *client.Attachment
	session    string
	readOnly   bool
	size       protocol.Size // as first asked for
}

func shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shell [ID]",
		Short: "Open a terminal in a session",
		Long: `Open a terminal in a session. With no ID, use the newest session, or create one.

The terminal outlives this command: detach, and "berth shell" returns to it. A lost
connection mends itself. The window's title says when the session is asleep, waking or
out of reach. The exit code is the shell's. A watch token attaches read-only.

When standard input is not a terminal, it is typed into a new 80x24 terminal and
followed by Ctrl-D. With --json, how the visit ended goes to standard error as JSON.`,
		Example: `  berth shell
  berth shell ID --terminal build
  berth shell --new --detach-key ctrl-q
  echo 'uname -a' | berth shell ID`,
		Args: cobra.MaximumNArgs(1),
	}
	o := shellOptions{detach: defaultDetachKey}
	cmd.Flags().StringVar(&o.terminal, "terminal", "", "the `NAME` of the terminal to open or start (default main)")
	cmd.Flags().BoolVar(&o.fresh, "new", false, "start another terminal")
	cmd.Flags().Var(&o.detach, "detach-key", `the key that leaves the terminal running, or "none"`)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.terminal = TrimPasted(o.terminal); o.terminal == "" {
			return nil
		}
		return protocol.CheckName("--terminal", o.terminal)
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		return runShell(cmd, r, args, o)
	})
}

func runShell(cmd *cobra.Command, r *remote, args []string, o shellOptions) error {
	ctx, stderr := cmd.Context(), cmd.ErrOrStderr()
	notes := stderr
	if r.json {
		notes = io.Discard
	}
	id, err := chooseSession(ctx, r, args, notes)
	if err != nil {
		return err
	}
	socket, err := r.Connect(ctx, id)
	if err != nil {
		return err
	}
	defer socket.Close()
	status, _ := socket.Status()
	s := &shell{socket: socket, session: id, readOnly: status.ReadOnly}

	interactive := term.IsTerminal(int(os.Stdin.Fd()))
	if err := s.open(ctx, r, o, interactive); err != nil {
		return err
	}
	name := s.attachment.Process().ID
	if interactive {
		if o.detach != noDetachKey {
			notef(notes, "terminal %s; %s detaches", name, &o.detach)
		}
		err = s.interact(ctx, o.detach)
	} else {
		err = s.pipe(ctx, cmd.InOrStdin(), cmd.OutOrStdout(), stderr)
	}

	process := s.attachment.Process()
	if err == nil && process.ExitCode == nil && process.Signal == "" {
		err = s.sessionEnding(ctx)
	}
	detached := errors.Is(err, errDetached)
	if err != nil && !detached {
		return fmt.Errorf("lost terminal %s of session %s: %w", name, id, err)
	}
	if r.json {
		if err := PrintJSON(stderr, map[string]any{"session": id, "detached": detached, "process": process}); err != nil {
			return err
		}
	}
	if detached {
		notef(notes, `detached; return with "berth shell %s --terminal %s"`, id, name)
		return nil
	}
	if process.ExitCode == nil {
		notef(notes, "terminal %s ended: %s", name, describeStatus(process))
	}
	if code := shellExitCode(process); code != 0 {
		return ExitStatus(code)
	}
	return nil
}

// sessionEnding returns why the socket closes, if it soon does. A terminal that
// ends with neither code nor signal has usually gone with its session.
func (s *shell) sessionEnding(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sessionEndingTimeout)
	defer cancel()
	for {
		status, changed := s.socket.Status()
		if status.Connection == client.Closed {
			return status.Err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *shell) open(ctx context.Context, r *remote, o shellOptions, interactive bool) error {
	if s.readOnly && o.fresh {
		return errors.New("a watch token cannot start a terminal")
	}
	processes, err := r.Processes(ctx, s.session)
	if err != nil {
		return err
	}
	if s.readOnly {
		name := cmp.Or(o.terminal, terminalToView(processes))
		if name == "" {
			return fmt.Errorf("session %s has no terminal to watch", s.session)
		}
		s.attachment, err = s.socket.Attach(ctx, name, client.AttachOptions{Screen: interactive})
		return err
	}
	s.size = defaultTerminalSize
	if interactive {
		s.size = windowSize()
	} else {
		o.terminal, o.fresh = cmp.Or(o.terminal, freshName("pipe")), true
	}
	name, err := terminalToOpen(processes, o.terminal, o.fresh)
	if err != nil {
		return err
	}
	request := protocol.ProcessRequest{ID: name, PTY: &s.size}
	s.attachment, err = s.socket.Start(ctx, request, client.AttachOptions{Screen: interactive, Size: &s.size})
	return err
}

// linuxSignals holds the guest's numbers, which need not be this computer's.
var linuxSignals = map[string]int{
	"HUP": 1, "INT": 2, "QUIT": 3, "ILL": 4, "TRAP": 5, "ABRT": 6, "BUS": 7, "FPE": 8, "KILL": 9, "USR1": 10,
	"SEGV": 11, "USR2": 12, "PIPE": 13, "ALRM": 14, "TERM": 15, "XCPU": 24, "XFSZ": 25, "SYS": 31,
}

// shellExitCode reports an ended process as a shell would.
func shellExitCode(p protocol.Process) int {
	if p.ExitCode != nil {
		return *p.ExitCode
	}
	if number, known := linuxSignals[p.Signal]; known {
		return 128 + number
	}
	return ExitFailure
}
