package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/protocol/client"
)

func cpCommand() *cobra.Command {
	cmd := NewCommand("cp SOURCE TARGET", cobra.ExactArgs(2), "Copy a file or a folder to or from a session")
	cmd.Long = `Copy a file or a folder to or from a session, as cp -r would.

One side is ID:PATH, where a relative PATH starts at /workspace and ~ is the user's
home. The other is on this computer; write ./a:b for a name with a colon, and - for
standard input or output. A folder sent to - is a tar.

If TARGET is a folder, the copy goes inside it; SOURCE/. copies only what a folder
holds. Files keep their permissions, and each is replaced whole or not at all. Links
inside a folder are copied as links, and nothing is written through them. If some
of its files cannot be read, the rest are copied, and the error names those.`
	cmd.Example = `  berth cp data.csv ID:
  berth cp ./site ID:/workspace/site
  berth cp --gitignore --exclude '*.mp4' . ID:app
  berth cp ID:out/. ./results
  berth cp ID:report.txt - | less`
	user := cmd.Flags().String("user", "", "the user whose permissions apply in the session")
	exclude := cmd.Flags().StringArray("exclude", nil, "a `glob` of what to leave out of a folder; may be repeated")
	gitignore := cmd.Flags().Bool("gitignore", false, "leave .git, and what .gitignore files name, out of a folder")
	var from, to location
	// Paths are read here because clientVerb trims them, and a name may end in a space.
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		from, to = parseLocation(args[0]), parseLocation(args[1])
		switch {
		case (from.session == "") == (to.session == ""):
			return usageErrorf("exactly one side must be ID:PATH")
		case from.path == "" || to.path == "":
			return usageErrorf("a path cannot be empty")
		}
		return nil
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		if c.json && to == standardStream {
			return usageErrorf("--json and - cannot share standard output")
		}
		watching := c.stderr
		if c.json || to == standardStream && output.IsTerminal(c.stdout) {
			watching = io.Discard
		}
		var progress client.Progress
		stop := output.Progress(watching, func(elapsed time.Duration) string {
			return describeProgress(progress.Done.Load(), progress.Total.Load(), elapsed)
		})
		options := []client.FileOption{
			client.AsUser(Trim(*user)), client.WithProgress(&progress), client.Exclude(*exclude...),
		}
		if *gitignore {
			options = append(options, client.Gitignore())
		}
		written, err := c.copy(ctx, from, to, options...)
		stop()
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		session := cmp.Or(from.session, to.session)
		return c.print(map[string]any{"session": session, "path": written, "bytes": progress.Done.Load()})
	})
}

// copy returns the path of the copy.
func (c *call) copy(ctx context.Context, from, to location, options ...client.FileOption) (string, error) {
	switch {
	case from == standardStream:
		_, err := c.WriteFile(ctx, to.session, to.path, c.stdin, options...)
		return to.path, err
	case to.session != "":
		return c.Upload(ctx, to.session, from.path, to.path, options...)
	case to != standardStream:
		return c.Download(ctx, from.session, from.path, to.path, options...)
	}
	content, err := c.ReadPath(ctx, from.session, from.path, options...)
	if err != nil {
		return "", err
	}
	defer content.Close()
	if content.Mode.IsDir() {
		return to.path, archive.Copy(c.stdout, content)
	}
	_, err = io.Copy(c.stdout, content)
	return to.path, err
}

// location is one side of a copy. It is on this computer if session is empty.
type location struct{ session, path string }

var standardStream = location{path: "-"}

// parseLocation takes one letter before a colon for a Windows drive, which no id is.
func parseLocation(arg string) location {
	id, rest, found := strings.Cut(arg, ":")
	id = Trim(id)
	if !found || len(id) < 2 || !protocol.ValidName(id) {
		return location{path: arg}
	}
	return location{session: id, path: cmp.Or(rest, ".")}
}

// describeProgress takes a total below one for unknown.
func describeProgress(done, total int64, elapsed time.Duration) string {
	line := size(done)
	if total > 0 {
		line += fmt.Sprintf(" of %s (%d%%)", size(total), done*100/total)
	}
	return line + ", " + size(int64(float64(done)/elapsed.Seconds())) + "/s"
}
