//go:build linux

package build

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/dockerfile"
	"github.com/berth-sh/berth/vmhost/internal/image"
)

// copy changes only the host's index of files. A machine gets them before its next command.
func (b *Build) copy(ctx context.Context, st *state, c *dockerfile.Copy, from *image.Tree) error {
	into := st.tree
	how := image.Copy{To: c.To, Mode: c.Mode, Exclude: c.Exclude}
	if c.Owner != "" {
		owner, err := findOwner(into, c.Owner)
		if err != nil {
			return err
		}
		how.Owner = &owner
	}
	if len(c.Paths)+len(c.URLs)+len(c.Heredocs) > 1 && !into.Has(c.To) {
		how.To += "/"
	}
	var copies []image.Copy
	add := func(from *image.Tree, sources []string, unpack, parents bool) {
		how.From, how.Sources, how.Unpack, how.Parents = from, sources, unpack, parents
		copies = append(copies, how)
	}
	if len(c.Paths) > 0 {
		add(from, c.Paths, c.UnpackPaths, c.Parents)
	}
	for _, link := range c.URLs {
		file, err := b.download(ctx, st, link, c.Checksum)
		if err != nil {
			return err
		}
		add(file, []string{"*"}, c.UnpackURLs, false)
	}
	for _, heredoc := range c.Heredocs {
		file := b.storage.Empty()
		name := strings.ReplaceAll(heredoc.Name, "/", "_")
		if err := file.WriteFile(name, strings.NewReader(heredoc.Text), 0o644, time.Now()); err != nil {
			return err
		}
		add(file, []string{"*"}, false, false)
	}
	for _, one := range copies {
		if err := into.Copy(ctx, one); err != nil {
			return err
		}
		if _, err := into.MarkSecrets(b.soughtSecrets()); err != nil {
			return err
		}
	}
	return nil
}

// findOwner reads "user" or "user:group" as COPY --chown does: a number alone is the group's too.
func findOwner(tree *image.Tree, text string) (image.Owner, error) {
	if _, err := strconv.ParseUint(text, 10, 32); err == nil {
		text += ":" + text
	}
	account, err := findAccount(tree, text)
	return image.Owner{UID: account.UID, GID: account.GID}, err
}
