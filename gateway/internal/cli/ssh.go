package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/gateway/internal/cli/terminal"
	"github.com/berth-sh/berth/gateway/internal/sshserver"
	"github.com/berth-sh/berth/protocol"
)

// sshSuffix makes a session's id the name of a host.
const sshSuffix = ".berth"

// sshVisit is one run of berth ssh.
type sshVisit struct {
	*call
	target     sshserver.Target
	spec       sshserver.Spec
	stdio, tty bool
}

func sshCommand() *cobra.Command {
	cmd := NewCommand("ssh ID [COMMAND...]", cobra.MinimumNArgs(1), "Open a shell or run a command, as ssh would")
	cmd.Long = `Open a shell in a session, or run a command there, as ssh would. This needs no ssh on
this computer, and no sshd in the session. ID may be USER@ID.

The session sleeps while the shell is idle, and a keystroke wakes it. Unlike that of
"berth shell", the shell ends with this command. The exit code is the shell's or the command's.

With --stdio, speak SSH on standard input and output, as the ProxyCommand of ssh, scp,
sftp, rsync, git or an editor. "berth ssh-config" sets that up.`
	cmd.Example = `  berth ssh ID
  berth ssh root@ID 'apt-get update'
  berth ssh ID tar -c out > out.tar`
	v := &sshVisit{}
	flags := cmd.Flags()
	flags.BoolVar(&v.stdio, "stdio", false, "speak SSH on standard input and output")
	flags.BoolVarP(&v.tty, "tty", "t", false, "give the command a terminal")
	flags.SetInterspersed(false)
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		// As for ssh, flags may follow the host, and the command starts at the next word that is none.
		if err := flags.Parse(args[1:]); err != nil {
			return err
		}
		v.spec.Command = strings.Join(flags.Args(), " ")
		return v.parse(Trim(args[0]))
	}
	return clientVerb(cmd, v.run)
}

func (v *sshVisit) parse(host string) error {
	if at := strings.LastIndex(host, "@"); at >= 0 {
		v.target.User, host = host[:at], host[at+1:]
	}
	v.target.Session = strings.TrimSuffix(host, sshSuffix)
	if v.stdio && (v.tty || v.spec.Command != "" || v.target.User != "") {
		return usageErrorf("--stdio takes only the session's id: give the rest to ssh")
	}
	return protocol.CheckName("the session's id", v.target.Session)
}

func (v *sshVisit) run(ctx context.Context, c *call) error {
	v.call = c
	v.target.Client = c.Client
	signal.Ignore(syscall.SIGPIPE)
	if v.stdio {
		return v.serve(ctx)
	}
	ctx, release := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer release()
	keyboard := term.IsTerminal(int(os.Stdin.Fd()))
	if v.tty || keyboard && v.spec.Command == "" {
		v.spec.PTY = new(terminal.WindowSize())
	}
	command, err := v.target.Start(ctx, v.spec)
	if err != nil {
		return err
	}
	defer command.Close(ctx)
	if v.spec.PTY != nil && keyboard {
		err = terminal.Interact(ctx, command.Socket, command.Attachment, *v.spec.PTY, terminal.NoDetachKey)
	} else {
		err = v.pipe(ctx, command)
	}
	if errors.Is(err, syscall.EPIPE) {
		return ExitStatus(exitBrokenPipe)
	}
	if err != nil {
		return err
	}
	process := command.Attachment.Process()
	if err := output.Result(v.stderr, v.json, process); err != nil {
		return err
	}
	code, words := ending(process)
	if words != "" && !v.json {
		output.Notef(v.stderr, "process %s %s", process.ID, words)
	}
	return exitWith(code)
}

func (v *sshVisit) pipe(ctx context.Context, command *sshserver.Command) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Nothing can interrupt a read of standard input, so this ends with the program.
	go func() {
		if err := command.Feed(ctx, v.stdin); err != nil {
			stop(fmt.Errorf("pass on standard input: %w", err))
		}
	}()
	_, err := command.Copy(ctx, v.stdout, v.stderr)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// serve lasts until ssh closes the pipe. It outlives the Ctrl-C that sftp takes for itself, and
// the hang-up that ssh sends as it leaves, after which there is still work to do.
func (v *sshVisit) serve(ctx context.Context) error {
	if term.IsTerminal(int(os.Stdin.Fd())) {
		return usageErrorf(`--stdio is for ssh to run: see "berth ssh-config"`)
	}
	signal.Ignore(os.Interrupt, syscall.SIGHUP)
	session, err := v.Session(ctx, v.target.Session)
	if err != nil {
		return err
	}
	if session.State == protocol.StateTerminated {
		return protocol.ErrSessionDeleted.Errorf("the session was deleted")
	}
	return sshserver.Serve(ctx, v.Client, session.ID, v.stdin, v.stdout, v.stderr)
}
