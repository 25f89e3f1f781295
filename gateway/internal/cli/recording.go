package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

func recordingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recording ID [TERMINAL]",
		Short: "Download a terminal as an asciicast",
		Long: `Download a terminal as an asciicast (version 2), as far back as its log is retained.

The default is the terminal that "berth shell" would return to, else the newest.
A recording is JSON already; with -o, --json describes the file that was written.`,
		Example: `  berth recording ID -o demo.cast
  berth recording ID build | asciinema play -`,
		Args: cobra.RangeArgs(1, 2),
	}
	path := cmd.Flags().StringP("output", "o", "", "write to `FILE` instead of standard output")
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		id, name := c.args[0], c.arg(1)
		if len(c.args) == 1 {
			processes, err := c.Processes(ctx, id)
			if err != nil {
				return err
			}
			name = terminalToView(processes)
			if name == "" {
				return fmt.Errorf("session %s has had no terminal", id)
			}
		}
		cast, err := c.Recording(ctx, id, name)
		if err != nil {
			return err
		}
		defer cast.Close()
		if *path == "" || *path == "-" {
			_, err = io.Copy(c.stdout, cast)
			return err
		}
		if err := saveWhole(*path, cast); err != nil {
			return fmt.Errorf("save %s: %w", *path, err)
		}
		return c.print(map[string]string{"session": id, "terminal": name, "path": *path})
	})
}

// saveWhole replaces a regular file only once all of content has come. Anything
// else at path, such as a pipe or a link, is written through.
func saveWhole(path string, content io.Reader) error {
	fill := func(f *os.File) error {
		defer f.Close()
		if _, err := io.Copy(f, content); err != nil {
			return err
		}
		return f.Close()
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		return fill(f)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".berth-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := fill(f); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
