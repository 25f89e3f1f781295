package client

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/protocol/dockerignore"
	"github.com/berth-sh/berth/protocol/text"
)

// packContext returns a tar of what is not ignored in a folder, after refusing one that is too large.
// It puts the patterns in the request, so that the server goes by the same.
func packContext(folder string, request *protocol.BuildRequest) (io.ReadCloser, error) {
	if request.Ignore == "" {
		var err error
		if request.Ignore, err = readIgnoreFile(folder, request.Recipe); err != nil {
			return nil, err
		}
	}
	ignored, err := readIgnored(request.Ignore)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, err
	}
	if err := archive.PackSome(root, io.Discard, ignored.measure()); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	tar, fill := io.Pipe()
	packed := packedContext{tar, make(chan struct{})}
	go func() {
		defer close(packed.done)
		defer root.Close()
		buffered := bufio.NewWriterSize(fill, protocol.MaxDataBytes)
		err := archive.PackSome(root, buffered, ignored.choose)
		if err == nil {
			err = buffered.Flush()
		}
		fill.CloseWithError(err)
	}()
	return packed, nil
}

// readIgnoreFile returns the text of the one that applies. It is empty only if there is none.
func readIgnoreFile(folder string, recipe protocol.Recipe) (string, error) {
	names := []string{protocol.OwnIgnoreFileName, protocol.IgnoreFileName}
	if recipe.From+recipe.Image+recipe.Dockerfile != "" {
		names = names[1:]
	}
	for _, name := range names {
		content, err := text.ReadFile(filepath.Join(folder, name), protocol.MaxIgnoreBytes)
		if !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(string(content), "\n"), err
		}
	}
	return "", nil
}

type packedContext struct {
	*io.PipeReader
	done chan struct{}
}

func (p packedContext) Close() error {
	defer func() { <-p.done }()
	return p.PipeReader.Close()
}

// ignoredFiles is the patterns of a .dockerignore file.
type ignoredFiles struct{ *patternmatcher.PatternMatcher }

func readIgnored(content string) (ignoredFiles, error) {
	patterns, err := dockerignore.Parse(content)
	if err != nil {
		return ignoredFiles{}, err
	}
	matcher, err := patternmatcher.New(patterns)
	return ignoredFiles{matcher}, dockerignore.Refusal(err)
}

func (i ignoredFiles) choose(name string, info fs.FileInfo) (archive.Choice, error) {
	ignored, err := i.MatchesOrParentMatches(name)
	switch {
	case err != nil:
		return archive.Skip, dockerignore.Refusal(err)
	case !ignored, name == protocol.DockerfileName:
		return archive.Take, nil
	case info.IsDir() && i.mayExcept(name):
		return archive.Search, nil
	}
	return archive.Skip, nil
}

// mayExcept reports whether a pattern with '!' could match something in a folder.
func (i ignoredFiles) mayExcept(folder string) bool {
	return slices.ContainsFunc(i.Patterns(), func(p *patternmatcher.Pattern) bool {
		pattern := filepath.ToSlash(p.String())
		wildcard := strings.IndexAny(pattern, `*?[\`)
		mayReach := wildcard >= 0 && strings.HasPrefix(folder+"/", pattern[:wildcard]) &&
			(strings.Contains(pattern, "**") || strings.Count(pattern, "/") > strings.Count(folder, "/"))
		return p.Exclusion() && (mayReach || strings.HasPrefix(pattern, folder+"/"))
	})
}

// measure returns a choice that takes nothing, and fails once choose would have taken too much.
func (i ignoredFiles) measure() func(string, fs.FileInfo) (archive.Choice, error) {
	var size protocol.ContextSize
	return func(name string, info fs.FileInfo) (archive.Choice, error) {
		choice, err := i.choose(name, info)
		if choice != archive.Take {
			return choice, err
		}
		if !info.Mode().IsRegular() {
			return archive.Search, size.Add(name, 0)
		}
		return archive.Skip, size.Add(name, info.Size())
	}
}
