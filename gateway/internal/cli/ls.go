package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func lsCommand() *cobra.Command {
	return clientVerb(&cobra.Command{
		Use:   "ls [ID]",
		Short: "List sessions, or the processes of one",
		Long:  "List sessions, newest first, or the processes of one. Listing wakes nothing.",
		Example: `  berth ls
  berth ls ID
  berth ls --json | jq -r '.[] | select(.state == "paused") | .id'`,
		Args: cobra.MaximumNArgs(1),
	}, func(cmd *cobra.Command, r *remote, args []string) error {
		if len(args) == 1 {
			return listProcesses(cmd, r, args[0])
		}
		return listSessions(cmd, r)
	})
}

func listSessions(cmd *cobra.Command, r *remote) error {
	sessions := []*protocol.Session{}
	for session, err := range r.Sessions(cmd.Context(), client.ListOptions{Limit: protocol.MaxPageSize}) {
		if err != nil {
			return err
		}
		sessions = append(sessions, session)
	}
	if r.json {
		return PrintJSON(cmd.OutOrStdout(), sessions)
	}
	now := time.Now()
	rows := [][]string{{"ID", "STATE", "REASON", "KEPT AWAKE BY", "AGE", "TEMPLATE", "METADATA"}}
	for _, s := range sessions {
		var metadata []string
		for _, key := range slices.Sorted(maps.Keys(s.Metadata)) {
			metadata = append(metadata, key+"="+s.Metadata[key])
		}
		rows = append(rows, []string{
			s.ID, string(s.State), string(s.Reason), describeHolds(s.AwakeFor, now),
			roughly(now.Sub(s.CreatedAt)), s.Template, strings.Join(metadata, " "),
		})
	}
	return printTable(cmd.OutOrStdout(), rows)
}

func listProcesses(cmd *cobra.Command, r *remote, id string) error {
	processes, err := r.Processes(cmd.Context(), id)
	if err != nil {
		return err
	}
	if r.json {
		return PrintJSON(cmd.OutOrStdout(), append([]protocol.Process{}, processes...))
	}
	rows := [][]string{{"ID", "KIND", "STATUS", "AGE", "COMMAND"}}
	for _, p := range processes {
		kind := "command"
		switch {
		case p.PTY != nil:
			kind = fmt.Sprintf("terminal %dx%d", p.PTY.Cols, p.PTY.Rows)
		case p.Shell != "":
			kind = "shell " + p.Shell
		case p.Background:
			kind = "background"
		}
		command := cmp.Or(p.Command, strings.Join(p.Argv, " "), "(login shell)")
		if p.Watch != nil {
			kind, command = "watch", p.Watch.Path
		}
		rows = append(rows, []string{p.ID, kind, describeStatus(p), roughly(time.Since(p.StartedAt)), command})
	}
	return printTable(cmd.OutOrStdout(), rows)
}

func describeHolds(holds []protocol.Hold, now time.Time) string {
	var parts []string
	for _, hold := range holds {
		part := strings.TrimSpace(hold.Kind + " " + hold.Process)
		if !hold.Until.IsZero() {
			part += " (" + roughly(hold.Until.Sub(now)) + " left)"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

func describeStatus(p protocol.Process) string {
	if p.ExitCode != nil {
		return fmt.Sprintf("%s %d", p.Status, *p.ExitCode)
	}
	return strings.TrimSpace(string(p.Status) + " " + p.Signal)
}

// roughly gives d in the one unit that suits it.
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%dd", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return fmt.Sprintf("%ds", max(d, 0)/time.Second)
}
