//go:build !linux

package main

import "github.com/spf13/cobra"

// serverCommands returns the verbs that run Berth itself, which need Linux.
func serverCommands() []*cobra.Command { return nil }
