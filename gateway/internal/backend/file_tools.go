package backend

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// WriteFile replaces a file, whole or not at all, and makes its folders.
func (c *Caller) WriteFile(
	ctx context.Context, session, path string, content []byte, how protocol.FileWrite,
) (*protocol.FileInfo, error) {
	r := fileRequest(protocol.OpUploadFile, session, path)
	r.Body = content
	if how.Mode != 0 {
		r.Query.Set("mode", fmt.Sprintf("%03o", uint32(how.Mode.Perm())))
	}
	r.Header = ifVersion(how.IfVersion)
	if how.IfAbsent {
		r.Header.Set("If-None-Match", "*")
	}
	return fetch[protocol.FileInfo](ctx, c, r, nil)
}

func ifVersion(version string) http.Header {
	if version == "" {
		return http.Header{}
	}
	return http.Header{"If-Match": {strconv.QuoteToASCII(version)}}
}

// EditFile replaces text that occurs once in a file, which must have the version unless that is empty.
func (c *Caller) EditFile(
	ctx context.Context, session, path string, edit protocol.FileEdit, version string,
) (*protocol.FileInfo, error) {
	r := fileRequest(protocol.OpEditFile, session, path)
	r.Header = ifVersion(version)
	return fetch[protocol.FileInfo](ctx, c, r, edit)
}

// ListFolder returns a page of depth levels of a folder.
func (c *Caller) ListFolder(
	ctx context.Context, session, path string, depth, limit int, cursor string,
) (*protocol.FileList, error) {
	r := fileRequest(protocol.OpListFolder, session, path)
	maps.Copy(r.Query, protocol.FileQuery{Limit: limit, Cursor: cursor}.Values())
	if depth != 1 {
		r.Query.Set("recursive", "true")
		r.Query.Set("depth", strconv.Itoa(depth))
	}
	return fetch[protocol.FileList](ctx, c, r, nil)
}

// FindFiles returns a page of what matches below a folder.
func (c *Caller) FindFiles(ctx context.Context, id, path string, q protocol.FileQuery) (*protocol.FileList, error) {
	r := fileRequest(protocol.OpFindFiles, id, path)
	maps.Copy(r.Query, q.Values())
	return fetch[protocol.FileList](ctx, c, r, nil)
}

// SearchFiles returns a page of the lines that match in a file, or below a folder.
func (c *Caller) SearchFiles(
	ctx context.Context, session, path string, q protocol.SearchQuery,
) (*protocol.SearchResult, error) {
	r := fileRequest(protocol.OpSearchFiles, session, path)
	maps.Copy(r.Query, q.Values())
	return fetch[protocol.SearchResult](ctx, c, r, nil)
}
