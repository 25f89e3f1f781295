package main

import "github.com/spf13/cobra"

func templateCommand() *cobra.Command { return &cobra.Command{Use: "template"} }
