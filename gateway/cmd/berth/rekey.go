//go:build linux

package main

import "github.com/spf13/cobra"

func rekeyCommand() *cobra.Command { return &cobra.Command{Use: "rekey"} }
