package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// maxLinkHops is how many symbolic links in a row Linux follows.
const maxLinkHops = 40

func cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or a folder to or from a session",
		Long: `Copy a file or a folder to or from a session, as cp -r would.

One side is ID:PATH, where a relative PATH starts at /workspace. The other is on this
computer; write ./a:b for a name with a colon, and - for standard input or output. A
folder sent to - is a tar.

If TARGET is a folder, the copy goes inside it; SOURCE/. copies only what a folder
holds. Files keep their permissions, and each is replaced whole or not at all. Links
inside a folder are copied as links, and nothing is written through them.`,
		Example: `  berth cp data.csv ID:
  berth cp ./site ID:/workspace/site
  berth cp ID:out/. ./results
  berth cp ID:report.txt - | less`,
		Args: cobra.ExactArgs(2),
	}
	user := cmd.Flags().String("user", "", "the user whose permissions apply in the session")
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
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, _ []string) error {
		if r.json && to == (location{path: "-"}) {
			return usageErrorf("--json and - cannot share standard output")
		}
		t := &transfer{remote: r, session: cmp.Or(from.session, to.session), user: client.AsUser(TrimPasted(*user))}
		hide := func() {}
		if !r.json && isTerminal(cmd.ErrOrStderr()) && (to.path != "-" || !isTerminal(cmd.OutOrStdout())) {
			hide = t.progress.show(cmd.ErrOrStderr())
		}
		var written string
		var err error
		if to.session != "" {
			written, err = t.upload(cmd.Context(), from.path, to.path, cmd.InOrStdin())
		} else {
			written, err = t.download(cmd.Context(), from.path, to.path, cmd.OutOrStdout())
		}
		hide()
		if err != nil {
			return cmp.Or(cmd.Context().Err(), err)
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), map[string]any{"session": t.session, "path": written, "bytes": t.progress.done.Load()})
		}
		return nil
	})
}

// location is one side of a copy. It is on this computer if session is empty.
type location struct{ session, path string }

// parseLocation takes one letter before a colon for a Windows drive, which no id is.
func parseLocation(arg string) location {
	id, rest, found := strings.Cut(arg, ":")
	if id = TrimPasted(id); !found || len(id) < 2 || !protocol.ValidName(id) {
		return location{path: arg}
	}
	return location{session: id, path: cmp.Or(rest, ".")}
}

// nameInside is the name that a copy of source has inside a folder. It is "."
// where only the contents are meant.
func nameInside(source string) string {
	if name := path.Base(source); name != "/" && name != ".." {
		return name
	}
	return "."
}

// transfer is one run of berth cp.
type transfer struct {
	*remote
	session  string
	user     client.FileOption
	progress progress
}

// statThroughLinks describes what a path in the session leads to.
func (t *transfer) statThroughLinks(ctx context.Context, name string) (*protocol.FileInfo, error) {
	for range maxLinkHops {
		info, err := t.StatFile(ctx, t.session, name, t.user)
		if err != nil || info.Type != protocol.TypeSymlink {
			return info, err
		}
		if name = info.Target; !path.IsAbs(name) {
			name = path.Dir(info.Path) + "/" + name
		}
	}
	return nil, errors.New("too many levels of symbolic links in the session")
}

// isTerminal reports whether w is one that a person is looking at.
func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
