package tools

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
)

const (
	listedFiles  = 200
	shownMatches = 50
	shownSkipped = 10
)

type cursorInput struct {
	Cursor string `json:"cursor,omitempty" jsonschema:"to go on where the same call left off"`
}

type listFilesInput struct {
	pathInput
	Depth int `json:"depth,omitempty" jsonschema:"how many levels to list; 1 by default"`
	cursorInput
}

type findInput struct {
	sessionInput
	Path    string   `json:"path,omitempty" jsonschema:"where to look; /workspace by default"`
	Globs   []string `json:"globs,omitempty" jsonschema:"such as *.py, at any depth, or src/**/*.{js,ts}"`
	Exclude []string `json:"exclude,omitempty" jsonschema:"globs of files and folders to leave out"`
	Ignored bool     `json:"include_ignored,omitempty" jsonschema:"also look in .git, and in what .gitignore names"`
	cursorInput
}

func (in findInput) folder() string { return cmp.Or(in.Path, ".") }

func (in findInput) query(limit int) protocol.FileQuery {
	return protocol.FileQuery{
		Globs: in.Globs, Exclude: in.Exclude, WithIgnored: in.Ignored, Limit: limit, Cursor: in.cursor(),
	}
}

type searchInput struct {
	findInput
	Pattern    string `json:"pattern" jsonschema:"text within one line"`
	Regex      bool   `json:"regex,omitempty" jsonschema:"the pattern is a regular expression, in RE2's syntax"`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
	Context    int    `json:"context,omitempty" jsonschema:"lines to show before and after each match, up to 10"`
}

func (t tools) files(ctx context.Context, in listFilesInput) (mcp.Content, error) {
	depth := cmp.Or(in.Depth, 1)
	list, err := t.ListFolder(ctx, in.Session, in.Path, depth, listedFiles, in.cursor())
	if err != nil {
		return nil, err
	}
	return describeList(list, depth != 1, "the folder is empty"), nil
}

func (t tools) find(ctx context.Context, in findInput) (mcp.Content, error) {
	list, err := t.FindFiles(ctx, in.Session, in.folder(), in.query(listedFiles))
	if err != nil {
		return nil, err
	}
	return describeList(list, true, "nothing matches"), nil
}

func describeList(list *protocol.FileList, withPaths bool, none string) mcp.Content {
	var lines []string
	for _, file := range list.Files {
		name := file.Name
		if withPaths {
			name = file.Path
		}
		line := fmt.Sprintf("%q %s", name, file.Type)
		if file.Type == protocol.TypeFile {
			line = fmt.Sprintf("%q %d bytes", name, file.Size)
		}
		lines = append(lines, line)
	}
	return page(lines, none, list.SkippedFiles, list.NextCursor)
}

func (t tools) search(ctx context.Context, in searchInput) (mcp.Content, error) {
	found, err := t.SearchFiles(ctx, in.Session, in.folder(), protocol.SearchQuery{
		Pattern: in.Pattern, Regex: in.Regex, IgnoreCase: in.IgnoreCase, Context: in.Context,
		FileQuery: in.query(shownMatches / (1 + min(max(in.Context, 0), protocol.MaxContextLines))),
	})
	if err != nil {
		return nil, err
	}
	return page(describeMatches(found.Matches), "nothing matches", found.SkippedFiles, found.NextCursor), nil
}

// describeMatches shows each file's name and then each of its lines once, numbered as by grep.
func describeMatches(matches []protocol.SearchMatch) (lines []string) {
	var path string
	var shown int // the number of the last line
	cut := false
	add := func(number int, mark, text string) {
		if number > shown {
			lines = append(lines, fmt.Sprintf("%d%s%s", number, mark, text))
			shown = number
		}
	}
	for i, m := range matches {
		if m.Path != path {
			lines = append(lines, fmt.Sprintf("%q", m.Path))
			path, shown = m.Path, 0
		}
		for j, text := range m.Before {
			add(m.Line-len(m.Before)+j, "-", text)
		}
		add(m.Line, ":", m.Text)
		for j, text := range m.After {
			if next := i + 1; next < len(matches) && matches[next].Path == path && matches[next].Line <= m.Line+1+j {
				break
			}
			add(m.Line+1+j, "-", text)
		}
		cut = cut || m.Cut
	}
	if cut {
		lines = append(lines, fmt.Sprintf("[lines of over %d bytes are shown in part]", protocol.MaxMatchBytes))
	}
	return lines
}

// page ends a result with what it lacks.
func page(lines []string, none string, skipped protocol.SkippedFiles, next string) mcp.Content {
	if len(lines) == 0 && next == "" {
		lines = []string{none}
	}
	named := skipped.Skipped[:min(len(skipped.Skipped), shownSkipped)]
	for _, file := range named {
		lines = append(lines, fmt.Sprintf("[could not read all of %q: %.200q]", file.Path, file.Detail))
	}
	if more := skipped.SkippedCount - len(named); more > 0 {
		lines = append(lines, fmt.Sprintf("[nor %d more]", more))
	}
	if next != "" {
		lines = append(lines, fmt.Sprintf("[there is more; go on with cursor %s]", url.PathEscape(next)))
	}
	return textf("%s", strings.Join(lines, "\n"))
}

// cursor undoes the escaping that lets a model copy one as a single word.
func (in cursorInput) cursor() string {
	if cursor, err := url.PathUnescape(in.Cursor); err == nil {
		return cursor
	}
	return in.Cursor // for the session to refuse
}
