package client

import (
	"context"
	"io"
	"net/url"
	"os"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
)

// CreateVolume makes an empty volume. Retries share an idempotency key.
func (c *Client) CreateVolume(ctx context.Context, r protocol.VolumeRequest) (*protocol.Volume, error) {
	return fetch[protocol.Volume](ctx, c, newRequest(protocol.OpCreateVolume).with(r).idempotent())
}

// CreateVolumeFromArchive makes a volume that holds what is in a tar, gzipped
// or not. It reads and retries as [Client.WriteFile] does.
func (c *Client) CreateVolumeFromArchive(
	ctx context.Context, r protocol.VolumeRequest, tar io.Reader,
) (*protocol.Volume, error) {
	if err := r.Validate(); err != nil {
		return nil, err
	}
	create := newRequest(protocol.OpCreateVolumeFromArchive, r.Name)
	create.query = url.Values{"size_mib": {strconv.Itoa(r.SizeMiB)}, "shared": {strconv.FormatBool(r.Shared)}}
	create.upload = newUpload(tar)
	return fetch[protocol.Volume](ctx, c, create)
}

// CreateVolumeFromPath makes a volume that holds what is in a folder or a tar on this computer.
func (c *Client) CreateVolumeFromPath(
	ctx context.Context, r protocol.VolumeRequest, path string,
) (made *protocol.Volume, err error) {
	if info, missing := os.Stat(path); missing == nil && info.IsDir() {
		root, err := os.OpenRoot(path)
		if err != nil {
			return nil, err
		}
		defer root.Close()
		err = withTar(root, archive.Options{}, func(tar io.Reader) error {
			made, err = c.CreateVolumeFromArchive(ctx, r, tar)
			return err
		})
		return made, err
	}
	tar, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer tar.Close()
	return c.CreateVolumeFromArchive(ctx, r, tar)
}

// Volume returns one volume.
func (c *Client) Volume(ctx context.Context, name string) (*protocol.Volume, error) {
	return fetch[protocol.Volume](ctx, c, newRequest(protocol.OpGetVolume, name))
}

// Volumes returns the volumes that the token may see, by name.
func (c *Client) Volumes(ctx context.Context) ([]protocol.Volume, error) {
	open := func(p *protocol.VolumeList) ([]protocol.Volume, string) { return p.Volumes, "" }
	return collect(pages(ctx, c, newRequest(protocol.OpListVolumes), open))
}

// DeleteVolume deletes a volume that no session holds. It is never retried,
// because a second try might find a new volume of that name.
func (c *Client) DeleteVolume(ctx context.Context, name string) error {
	return c.send(ctx, newRequest(protocol.OpDeleteVolume, name))
}
