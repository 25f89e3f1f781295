// Package cli holds the client verbs of the berth program. They reach Berth only through the Go SDK.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	// ExitFailure is the exit code of a verb that failed.
	ExitFailure = 1
	exitUsage   = 2
)

// ExitStatus ends the program with this code and no further message.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake in the command line.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// Main runs the program's command line until it ends or a signal stops it, and returns the exit code.
func Main(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return Execute(ctx, root)
}

// Root returns the berth command with its client verbs. The version is empty but in a release build.
func Root(version string) *cobra.Command {
	var stamped string
	if info, ok := debug.ReadBuildInfo(); ok {
		stamped = info.Main.Version
	}
	root := &cobra.Command{
		Use:   "berth",
		Short: "Linux machines that sleep when idle and wake on a keystroke",
		Long: `Berth runs Linux machines that sleep when idle and wake on a keystroke.

Client commands use the gateway at BERTH_URL with the token in BERTH_TOKEN.
Without those, they use the "berth up" on this computer.`,
		Example: `  berth up       # run Berth on this computer
  berth shell    # from another terminal, open a shell in a session
  berth ls       # see which sessions are awake, and why`,
		Version:       cmp.Or(version, stamped, "(devel)"),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		createCommand(), lsCommand(), updateCommand(), forkCommand(), usageCommand(),
		pauseCommand(), resumeCommand(), restartCommand(), rescueCommand(), rmCommand(),
		shellCommand(), execCommand(), logsCommand(), killCommand(), recordingCommand(),
		cpCommand(), portsCommand(), forwardCommand(), previewCommand(), auditCommand(), mcpCommand(),
		codeCommand(), contextCommand(), sshCommand(), sshConfigCommand(),
		snapshotCommand(), templateCommand(), volumeCommand(), tenantCommand(), hostCommand(),
		tokenCommand(), versionCommand(),
	)
	completeSessions(root)
	return root
}

// Execute runs the command line, prints any error and returns the exit code.
// Whatever cobra refuses before a verb begins is a mistake of usage.
func Execute(ctx context.Context, root *cobra.Command) int {
	began := false
	markBegun(root, &began)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[ExitStatus](err); ok {
		return int(status)
	}
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.Is(err, errNotAPair) {
		err = fmt.Errorf("--%s: %w", bad.GetFlag().Name, errNotAPair) // the value may be a secret
	}
	if _, usage := errors.AsType[usageError](err); usage || !began {
		output.Notef(root.ErrOrStderr(), "%v (see %q)", err, cmd.CommandPath()+" --help")
		return exitUsage
	}
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		err = errors.New("interrupted")
	}
	output.Notef(root.ErrOrStderr(), "%v", err)
	return ExitFailure
}

// markBegun has each verb set began as it begins.
func markBegun(cmd *cobra.Command, began *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*began = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		markBegun(child, began)
	}
}

// NewCommand returns a command with what its parent's help lists of it.
func NewCommand(use string, args cobra.PositionalArgs, short string) *cobra.Command {
	return &cobra.Command{Use: use, Args: args, Short: short}
}

func versionCommand() *cobra.Command {
	cmd := NewCommand("version", cobra.NoArgs, "Print the version")
	cmd.Example = "  berth version --json"
	asJSON := cmd.Flags().Bool("json", false, jsonFlagUsage)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		build := struct {
			Version  string `json:"version"`
			Go       string `json:"go"`
			Platform string `json:"platform"`
		}{cmd.Root().Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		line := fmt.Sprintf("berth %s %s %s", build.Version, build.Go, build.Platform)
		return output.Result(cmd.OutOrStdout(), *asJSON, build, line)
	}
	return cmd
}

// showHelp is the run of a command that only groups verbs.
func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// completionTimeout keeps a gateway that is away from hanging the user's shell.
const completionTimeout = 2 * time.Second

// completeSessions has the shell offer session ids to every verb whose usage starts with one.
func completeSessions(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		completeSessions(child)
	}
	words := strings.Fields(cmd.Use)
	if len(words) < 2 || strings.Trim(words[1], "[].") != "ID" {
		return
	}
	many := strings.Contains(words[1], "...")
	cmd.ValidArgsFunction = func(cmd *cobra.Command, ids []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(ids) > 0 && !many {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return sessionsLike(cmd, prefix, ids), cobra.ShellCompDirectiveNoFileComp
	}
}

func sessionsLike(cmd *cobra.Command, prefix string, except []string) (ids []cobra.Completion) {
	c, err := connect(cmd.Flags())
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	page, err := c.ListSessions(ctx, client.ListOptions{})
	if err != nil {
		return nil
	}
	for _, s := range page.Sessions {
		if protocol.ValidName(s.ID) && strings.HasPrefix(s.ID, prefix) && !slices.Contains(except, s.ID) {
			ids = append(ids, cobra.CompletionWithDesc(s.ID, output.Printable(string(s.State)+", "+s.Template)))
		}
	}
	return ids
}
