package backend

import (
	"context"
	"io"
	"net/url"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// templateRequest is about a version. Zero is the latest or, in a delete, all.
func templateRequest(op *protocol.Operation, name string, version int) Request {
	r := Request{Op: op, IDs: []string{name}, Query: url.Values{}}
	if version != 0 {
		r.Query.Set("version", strconv.Itoa(version))
	}
	return r
}

// Templates returns the latest version of each, without its contents.
func (c *Caller) Templates(ctx context.Context) (*protocol.TemplateList, error) {
	return fetch[protocol.TemplateList](ctx, c, Request{Op: protocol.OpListTemplates}, nil)
}

// Template returns a version, or the latest for zero.
func (c *Caller) Template(ctx context.Context, name string, version int) (*protocol.Template, error) {
	return fetch[protocol.Template](ctx, c, templateRequest(protocol.OpGetTemplate, name, version), nil)
}

// DeleteTemplate deletes a version of the tenant's own template, or all for zero.
func (c *Caller) DeleteTemplate(ctx context.Context, name string, version int) error {
	return c.callForNothing(ctx, templateRequest(protocol.OpDeleteTemplate, name, version))
}

// ChangeTags removes some, and points others at a version of the tenant's own template.
func (c *Caller) ChangeTags(
	ctx context.Context, name string, version int, change protocol.TagChange,
) (*protocol.Template, error) {
	return fetch[protocol.Template](ctx, c, templateRequest(protocol.OpChangeTags, name, version), change)
}

// UploadForBuild stores a tar of length bytes, or of any number for -1.
func (c *Caller) UploadForBuild(ctx context.Context, name string, tar io.Reader, length int64) error {
	r := Request{Op: protocol.OpUploadForBuild, IDs: []string{name}, Upload: tar, UploadLength: length}
	return c.callForNothing(ctx, r)
}

// CreateBuild makes a background build, which waits to be started.
func (c *Caller) CreateBuild(ctx context.Context, b protocol.NewBuild) (*protocol.Build, error) {
	return fetch[protocol.Build](ctx, c, Request{Op: protocol.OpCreateBuild}, b)
}

// StartBuild returns once a host has taken the build.
func (c *Caller) StartBuild(ctx context.Context, id string, r protocol.BuildRequest) (*protocol.Build, error) {
	return fetch[protocol.Build](ctx, c, Request{Op: protocol.OpStartBuild, IDs: []string{id}}, r)
}

// Build returns a background build, and up to limit entries of its log from offset on.
func (c *Caller) Build(ctx context.Context, id string, offset, limit int) (*protocol.BuildLog, error) {
	query := url.Values{"offset": {strconv.Itoa(offset)}, "limit": {strconv.Itoa(limit)}}
	return fetch[protocol.BuildLog](ctx, c, Request{Op: protocol.OpGetBuild, IDs: []string{id}, Query: query}, nil)
}
