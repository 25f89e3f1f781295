package client

import (
	"context"
	"io"

	"github.com/berth-sh/berth/protocol"
)

// UploadForBuild sends a tar, packed or not, that a build may name in its uploads.
// It reads and retries as [Client.WriteFile] does.
func (c *Client) UploadForBuild(ctx context.Context, name string, tar io.Reader) error {
	r := newRequest(protocol.OpUploadForBuild, name)
	r.upload = newUpload(tar)
	return c.send(ctx, r)
}

// CreateBuild makes a background build, which waits for [Client.StartBuild].
func (c *Client) CreateBuild(ctx context.Context, b protocol.NewBuild) (*protocol.Build, error) {
	return fetch[protocol.Build](ctx, c, newRequest(protocol.OpCreateBuild).with(b))
}

// StartBuild returns once a host has taken the build.
func (c *Client) StartBuild(ctx context.Context, id string, r protocol.BuildRequest) (*protocol.Build, error) {
	return fetch[protocol.Build](ctx, c, newRequest(protocol.OpStartBuild, id).with(r))
}

// Build returns a background build, and a part of its log that follows offset entries.
func (c *Client) Build(ctx context.Context, id string, offset int) (*protocol.BuildLog, error) {
	r := newRequest(protocol.OpGetBuild, id)
	setQuery(r, "offset", offset)
	return fetch[protocol.BuildLog](ctx, c, r)
}

// Builds returns the tenant's background builds, newest first.
func (c *Client) Builds(ctx context.Context) ([]protocol.Build, error) {
	open := func(p *protocol.BuildList) ([]protocol.Build, string) { return p.Builds, "" }
	return collect(pages(ctx, c, newRequest(protocol.OpListBuilds), open))
}

// DeleteBuild stops a background build if it runs, and forgets it.
func (c *Client) DeleteBuild(ctx context.Context, id string) error {
	return c.send(ctx, newRequest(protocol.OpDeleteBuild, id))
}
