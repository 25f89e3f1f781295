package dockerfile

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/patternmatcher"
)

// Copy is a COPY or an ADD. With --link it is the same: every copy is independent of the steps before it.
type Copy struct {
	// Paths are in From, or in the context if that is nil.
	From     *Stage
	Paths    []string
	URLs     []string
	Heredocs []Heredoc
	// To is absolute, and ends in a slash if it must be a folder.
	To string
	// Owner is "user" or "user:group". It and Mode may be empty.
	Owner   string
	Mode    Mode
	Exclude []string
	Parents bool
	// UnpackPaths and UnpackURLs let a tar stand for what it holds.
	UnpackPaths, UnpackURLs bool
	// Checksum, unless empty, is that of the one URL, as "sha256:" and hexadecimal digits.
	Checksum string
}

// Heredoc is a file that is written out in the Dockerfile.
type Heredoc struct{ Name, Text string }

func (p stagePlanner) copy(c *instructions.CopyCommand, parents bool) (*Copy, error) {
	if err := c.Expand(p.word); err != nil {
		return nil, err
	}
	planned := &Copy{From: p.filesOf(c.From), Owner: c.Chown, Exclude: c.ExcludePatterns, Parents: parents}
	if err := p.fillCopy(planned, c.SourcesAndDest, c.Chmod); err != nil {
		return nil, err
	}
	if len(planned.URLs) > 0 {
		return nil, errors.New("COPY takes no URL; use ADD")
	}
	return planned, nil
}

var sha256Digest = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func (p stagePlanner) add(c *instructions.AddCommand) (*Copy, error) {
	if err := c.Expand(p.word); err != nil {
		return nil, err
	}
	planned := &Copy{Owner: c.Chown, Exclude: c.ExcludePatterns, Checksum: c.Checksum, UnpackPaths: true}
	if c.Unpack != nil {
		planned.UnpackPaths, planned.UnpackURLs = *c.Unpack, *c.Unpack
	}
	if err := p.fillCopy(planned, c.SourcesAndDest, c.Chmod); err != nil {
		return nil, err
	}
	switch {
	case c.Checksum == "":
	case len(planned.URLs) != 1 || len(planned.Paths) > 0:
		return nil, errors.New("--checksum needs one source, which is a URL")
	case !sha256Digest.MatchString(c.Checksum):
		return nil, errors.New(`--checksum must be "sha256:" and 64 hexadecimal digits in lower case`)
	}
	return planned, nil
}

func (p stagePlanner) fillCopy(c *Copy, given instructions.SourcesAndDest, mode string) (err error) {
	document := func(text string) (string, error) { return p.expander.document(text, p.to.variables) }
	if err := given.ExpandRaw(document); err != nil {
		return err
	}
	for _, content := range given.SourceContents {
		c.Heredocs = append(c.Heredocs, Heredoc{content.Path, content.Data})
	}
	for _, source := range given.SourcePaths {
		if err := c.addSource(source); err != nil {
			return err
		}
	}
	c.To = p.absolute(given.DestPath)
	if base := path.Base(given.DestPath); strings.HasSuffix(given.DestPath, "/") || base == "." || base == ".." {
		c.To = strings.TrimSuffix(c.To, "/") + "/"
	}
	if _, err := patternmatcher.New(c.Exclude); err != nil {
		return fmt.Errorf("--exclude: %w", err)
	}
	c.Mode, err = ParseMode(mode)
	return err
}

func (c *Copy) addSource(source string) error {
	switch {
	case gitURL.MatchString(source):
		return errGit
	case strings.HasPrefix(source, "http://"), strings.HasPrefix(source, "https://"):
		c.URLs = append(c.URLs, source)
		return nil
	}
	c.Paths = append(c.Paths, source)
	if c.From != nil {
		return nil
	}
	return checkInContext(source)
}

// checkInContext takes a path that starts with a slash as Docker does: from the top of the context.
func checkInContext(name string) error {
	if clean := path.Clean(strings.TrimLeft(name, "/")); clean == ".." || strings.HasPrefix(clean, "../") {
		return fmt.Errorf("%.200q is outside the context's folder", name)
	}
	return nil
}
