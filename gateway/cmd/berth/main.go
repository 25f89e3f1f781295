// Command berth runs Berth, and is its command-line client. It alone joins the gateway with the vmhost.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli"
)

// version is set by a release build, with -ldflags "-X main.version=...".
var version string

func main() { os.Exit(cli.Main(rootCommand())) }

func rootCommand() *cobra.Command {
	root := cli.Root(version)
	root.AddCommand(serverCommands()...)
	return root
}
