package cli

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/tools"
)

func mcpCommand() *cobra.Command {
	cmd := NewCommand("mcp", cobra.NoArgs, "Offer sessions to a model, as an MCP server on standard input and output")
	cmd.Long = `Serve the Model Context Protocol on standard input and output, for an assistant to start.

Its tools create, fork and delete sessions, run commands, and read and write files. A gateway
serves the same tools over HTTP at /mcp.`
	cmd.Example = `  # in the assistant's settings:
  {"mcpServers": {"berth": {"command": "berth", "args": ["mcp"]}}}`
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return tools.NewServer(c.Client, cmd.Root().Version).Run(ctx, &mcp.StdioTransport{})
	})
}
