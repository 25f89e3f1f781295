package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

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
