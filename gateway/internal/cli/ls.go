package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func lsCommand() *cobra.Command {
	cmd := NewCommand("ls [ID]", cobra.MaximumNArgs(1), "List sessions, or the processes of one")
	cmd.Long = "List sessions, newest first, or the processes of one. Listing wakes nothing."
	cmd.Example = `  berth ls
  berth ls ID
  berth ls --json | jq -r '.[] | select(.state == "paused") | .id'`
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		if len(c.args) == 1 {
			processes, err := c.Processes(ctx, c.args[0])
			if err != nil {
				return err
			}
			return printList(c, processes, "ID,KIND,STATUS,AGE,COMMAND", processRow)
		}
		sessions := []*protocol.Session{}
		for session, err := range c.Sessions(ctx, client.ListOptions{Limit: protocol.MaxPageSize}) {
			if err != nil {
				return err
			}
			sessions = append(sessions, session)
		}
		return printList(c, sessions, "ID,STATE,REASON,KEPT AWAKE BY,AGE,TEMPLATE,METADATA", sessionRow)
	})
}

func sessionRow(s *protocol.Session) []string {
	var holds []string
	for _, hold := range s.AwakeFor {
		words := strings.TrimSpace(hold.Kind + " " + hold.Process)
		if !hold.Until.IsZero() {
			words += " (" + roughly(time.Until(hold.Until)) + " left)"
		}
		holds = append(holds, words)
	}
	return []string{
		s.ID, string(s.State), string(s.Reason), strings.Join(holds, ", "),
		roughly(time.Since(s.CreatedAt)), s.Template, strings.Join(sortedPairs(s.Metadata), " "),
	}
}

func sortedPairs(values map[string]string) (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, key+"="+values[key])
	}
	return pairs
}

func processRow(p protocol.Process) []string {
	kind := "command"
	command := cmp.Or(p.Command, strings.Join(p.Argv, " "), "(login shell)")
	switch {
	case p.Watch != nil:
		kind = "watch"
		command = p.Watch.Path
	case p.PTY != nil:
		kind = fmt.Sprintf("terminal %dx%d", p.PTY.Cols, p.PTY.Rows)
	case p.Shell != "":
		kind = "shell " + p.Shell
	case p.Restart != "":
		kind = "service"
	case p.Background:
		kind = "background"
	}
	return []string{p.ID, kind, describeStatus(p), roughly(time.Since(p.StartedAt)), command}
}

func describeStatus(p protocol.Process) string {
	if !p.RestartAt.IsZero() {
		return fmt.Sprintf("waiting (restart %d)", p.Restarts)
	}
	if p.Status == protocol.StatusRunning && p.Restarts > 0 {
		return fmt.Sprintf("running (restart %d)", p.Restarts)
	}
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

// ago is empty for a time that is not known.
func ago(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return roughly(time.Since(at)) + " ago"
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func usageCommand() *cobra.Command {
	cmd := NewCommand("usage ID", cobra.ExactArgs(1), "Show what a session has used")
	cmd.Example = "  berth usage ID --json"
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		u, err := c.Usage(ctx, c.args[0])
		if err != nil {
			return err
		}
		return c.print(u,
			fmt.Sprintf("awake     %.1f s", u.AwakeSeconds),
			fmt.Sprintf("cpu       %.1f s", u.CPUSeconds),
			"memory    "+size(u.PeakMemoryBytes)+" at most",
			fmt.Sprintf("disk      %s used, %s read, %s written",
				size(u.DiskUsedBytes), size(u.DiskReadBytes), size(u.DiskWrittenBytes)),
			fmt.Sprintf("network   %s sent, %s received", size(u.NetworkSentBytes), size(u.NetworkReceivedBytes)),
			"packages  "+size(u.PackageBytes),
			"stored    "+size(u.StoredBytes))
	})
}
