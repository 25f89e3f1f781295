package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func previewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preview ID PORT",
		Short: "Print a link to a web server in a session",
		Long: `Print a link that serves one port of a session over HTTP and WebSocket, in a
browser, in an iframe or to curl. Anyone who has the link can use that port, and
a request wakes the session.`,
		Example: `  berth preview ID 5173
  curl "$(berth preview ID 8000 --ttl 5m)"`,
		Args: cobra.ExactArgs(2),
	}
	var ttl durationFlag
	cmd.Flags().Var(&ttl, "ttl", "how long the link works (default 1h)")
	var request protocol.PreviewRequest
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if ttl.value != nil {
			request.TTL = *ttl.value
		}
		request.Port, err = protocol.ParsePort(TrimPasted(args[1]))
		return err
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		preview, err := r.CreatePreview(cmd.Context(), args[0], request)
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), preview)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), Printable(preview.URL))
		return err
	})
}
