package cli

import (
	"context"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/tools"
)

func mcpCommand() *cobra.Command {
	cmd := NewCommand("mcp", cobra.NoArgs, "Offer sessions to a model, as an MCP server on standard input and output")
	cmd.Long = `Serve the Model Context Protocol on standard input and output, for an assistant to start.

Its tools create, fork and delete sessions, run commands and code, and read, write, edit and
search files. A gateway serves the same tools over HTTP at /mcp. They reach no file of this
computer, unless --folder names one that the model may copy from and to.`
	cmd.Example = `  # in the assistant's settings:
  {"mcpServers": {"berth": {"command": "berth", "args": ["mcp"]}}}`
	folder := cmd.Flags().String("folder", "", "a folder of this computer that the model may read and overwrite")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		server := tools.NewServer(c.Client, cmd.Root().Version)
		if *folder != "" {
			path, err := filepath.Abs(*folder)
			if err != nil {
				return err
			}
			root, err := os.OpenRoot(path)
			if err != nil {
				return err
			}
			defer root.Close()
			tools.AddLocalFolder(server, c.Client, root)
		}
		return server.Run(ctx, &mcp.StdioTransport{})
	})
}
