package client

import (
	"context"
	"io"
	"iter"
	"maps"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// WithDepth has [Client.Files] list that many levels. One is the folder alone.
func WithDepth(levels int) FileOption {
	return func(r *request) {
		r.query.Set("recursive", "true")
		r.query.Set("depth", strconv.Itoa(levels))
	}
}

// WithPage says where a page starts, and the most entries in it. Zero values are the defaults.
func WithPage(cursor string, limit int) FileOption {
	return func(r *request) {
		setQuery(*r, "cursor", cursor)
		setQuery(*r, "limit", limit)
	}
}

// Exclude leaves what matches any of the globs out of a folder that is copied, either way.
func Exclude(globs ...string) FileOption {
	return func(r *request) {
		for _, glob := range globs {
			r.query.Add("exclude", glob)
		}
	}
}

// Gitignore leaves .git, and what .gitignore files name, out of a folder that is copied, either way.
func Gitignore() FileOption {
	return func(r *request) { r.query.Set("gitignore", "true") }
}

// WithVersion has [Client.ReadFile] or [Client.StatFile] give the file's version.
func WithVersion() FileOption {
	return func(r *request) { r.query.Set("version", "true") }
}

// IfVersion has [Client.WriteFile] or [Client.Edit] fail with [protocol.ErrFileChanged]
// unless the file has that version. The call is then made only once.
func IfVersion(version string) FileOption { return condition("If-Match", strconv.Quote(version)) }

// IfAbsent is [IfVersion] for a file that must not exist yet.
func IfAbsent() FileOption { return condition("If-None-Match", "*") }

func condition(header, value string) FileOption {
	return func(r *request) {
		r.header.Set(header, value)
		r.once = true // a second try would fail on what the first had written
	}
}

// ReadVersioned returns all of a file, and its version for [IfVersion].
func (c *Client) ReadVersioned(
	ctx context.Context, id, path string, o ...FileOption,
) (content []byte, version string, err error) {
	file, err := c.ReadFile(ctx, id, path, append([]FileOption{WithVersion()}, o...)...)
	if err != nil {
		return nil, "", err
	}
	defer file.Close()
	content, err = io.ReadAll(file)
	return content, file.Version, err
}

// Edit replaces text that occurs once in a file. Otherwise it fails with [protocol.ErrNoMatch]
// or [protocol.ErrManyMatches]. It is never retried.
func (c *Client) Edit(
	ctx context.Context, id, path string, edit protocol.FileEdit, o ...FileOption,
) (*protocol.FileInfo, error) {
	return fetch[protocol.FileInfo](ctx, c, fileRequest(protocol.OpEditFile, id, path, o).with(edit))
}

// FilesPage returns one page of [Client.Files]: see [WithPage].
func (c *Client) FilesPage(ctx context.Context, id, path string, o ...FileOption) (*protocol.FileList, error) {
	return fetch[protocol.FileList](ctx, c, fileRequest(protocol.OpListFolder, id, path, o))
}

// Find yields what matches below a folder, in the order of a recursive list and with its errors.
func (c *Client) Find(
	ctx context.Context, id, path string, q protocol.FileQuery, o ...FileOption,
) iter.Seq2[*protocol.FileInfo, error] {
	return c.filePages(ctx, findRequest(id, path, q, o))
}

// FindPage returns one page of [Client.Find].
func (c *Client) FindPage(
	ctx context.Context, id, path string, q protocol.FileQuery, o ...FileOption,
) (*protocol.FileList, error) {
	return fetch[protocol.FileList](ctx, c, findRequest(id, path, q, o))
}

func findRequest(id, path string, q protocol.FileQuery, o []FileOption) request {
	r := fileRequest(protocol.OpFindFiles, id, path, o)
	maps.Copy(r.query, q.Values())
	return r
}

// Search returns the lines that match in a file, or below a folder. The result says what it lacks.
func (c *Client) Search(
	ctx context.Context, id, path string, q protocol.SearchQuery, o ...FileOption,
) (*protocol.SearchResult, error) {
	r := fileRequest(protocol.OpSearchFiles, id, path, o)
	maps.Copy(r.query, q.Values())
	return fetch[protocol.SearchResult](ctx, c, r)
}

func (c *Client) filePages(ctx context.Context, first request) iter.Seq2[*protocol.FileInfo, error] {
	return sequence(func(yield func(*protocol.FileInfo) bool) error {
		var skipped protocol.SkippedFiles
		open := func(page *protocol.FileList) ([]protocol.FileInfo, string) {
			for _, file := range page.Skipped {
				skipped.Skip(file)
			}
			skipped.SkippedCount += page.SkippedCount - len(page.Skipped)
			return page.Files, page.NextCursor
		}
		for info, err := range pages(ctx, c, first, open) {
			if err != nil || !yield(info) {
				return err
			}
		}
		return skipped.Err()
	})
}
