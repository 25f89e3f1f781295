package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

// changeEach applies change to each session in turn, and prints its new state.
// One failure does not stop the rest; it is printed, and makes the exit code 1.
// A change that returns no session has deleted it.
func changeEach(cmd *cobra.Command, r *remote, ids []string, change func(context.Context, string) (*protocol.Session, error)) error {
	var failed error
	results := []any{}
	for _, id := range ids {
		stop := showWait(cmd, cmd.Name()+" "+id)
		session, err := change(cmd.Context(), id)
		stop()
		if err != nil && (cmd.Context().Err() != nil || unreachable(err)) {
			failed = err
			break
		}
		if err != nil {
			notef(cmd.ErrOrStderr(), "%s %s: %v", cmd.Name(), id, r.advise(err))
			failed = ExitStatus(ExitFailure)
			continue
		}
		state := protocol.StateTerminated
		var result any = map[string]any{"id": id, "state": state}
		if session != nil {
			result, state = session, session.State
		}
		results = append(results, result)
		if !r.json {
			fmt.Fprintln(cmd.OutOrStdout(), Printable(id+" "+string(state)))
		}
	}
	if r.json {
		if err := PrintJSON(cmd.OutOrStdout(), results); err != nil {
			return err
		}
	}
	return failed
}
