package cli

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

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
	cmd.ValidArgsFunction = func(cmd *cobra.Command, given []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(given) > 0 && !many {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return sessionsLike(cmd, prefix, given), cobra.ShellCompDirectiveNoFileComp
	}
}

func sessionsLike(cmd *cobra.Command, prefix string, except []string) (ids []cobra.Completion) {
	url, _ := cmd.Flags().GetString("url")
	data, _ := cmd.Flags().GetString("data")
	r, err := findRemote(cmp.Or(TrimPasted(url), TrimPasted(os.Getenv("BERTH_URL"))), TrimPasted(os.Getenv("BERTH_TOKEN")), data)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	page, err := r.ListSessions(ctx, client.ListOptions{})
	if err != nil {
		return nil
	}
	for _, session := range page.Sessions {
		if protocol.ValidName(session.ID) && strings.HasPrefix(session.ID, prefix) && !slices.Contains(except, session.ID) {
			ids = append(ids, cobra.CompletionWithDesc(session.ID, Printable(string(session.State)+", "+session.Template)))
		}
	}
	return ids
}
