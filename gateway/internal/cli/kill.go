package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func killCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kill ID PROCESS",
		Short: "End a process and all its children, or send it a signal",
		Long: `End a process and all its children, and print how it ended. One that has already
ended is no error. With --signal, send only that signal and do not wait.`,
		Example: `  berth kill ID build
  berth kill ID server --signal HUP`,
		Args: cobra.ExactArgs(2),
	}
	signal := cmd.Flags().StringP("signal", "s", "", "the `NAME` of a signal, such as INT or TERM")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		if cmd.Flags().Changed("signal") {
			*signal, err = protocol.ParseSignal(TrimPasted(*signal))
		}
		return err
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		describe := r.KillProcess
		if *signal != "" {
			if err := r.SignalProcess(cmd.Context(), args[0], args[1], *signal); err != nil || !r.json {
				return err
			}
			describe = r.Process
		}
		process, err := describe(cmd.Context(), args[0], args[1])
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), process)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), Printable(process.ID+" "+describeStatus(*process)))
		return err
	})
}
