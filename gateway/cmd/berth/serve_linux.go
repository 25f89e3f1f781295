package main

import "github.com/spf13/cobra"

// serverCommands returns the verbs that run Berth itself.
func serverCommands() []*cobra.Command {
	return []*cobra.Command{
		upCommand(), gatewayCommand(), vmhostCommand(), doctorCommand(), rekeyCommand(), migrateCommand(),
	}
}
