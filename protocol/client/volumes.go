package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// CreateVolume makes an empty volume. Retries share an idempotency key.
func (c *Client) CreateVolume(ctx context.Context, r protocol.VolumeRequest) (*protocol.Volume, error) {
	return fetch[protocol.Volume](ctx, c, request{method: http.MethodPost, collection: "volumes", body: r, idempotencyKey: randomName("")})
}

// CreateVolumeFromArchive makes a volume that holds what is in a tar, gzipped
// or not. It reads and retries as [Client.WriteFile] does.
func (c *Client) CreateVolumeFromArchive(ctx context.Context, r protocol.VolumeRequest, tar io.Reader) (*protocol.Volume, error) {
	if err := r.Validate(); err != nil {
		return nil, err
	}
	query := url.Values{"size_mib": {strconv.Itoa(r.SizeMiB)}, "shared": {strconv.FormatBool(r.Shared)}}
	return fetch[protocol.Volume](ctx, c, request{method: http.MethodPut, collection: "volumes", path: []string{r.Name}, query: query, upload: newUpload(tar)})
}

// Volume returns one volume.
func (c *Client) Volume(ctx context.Context, name string) (*protocol.Volume, error) {
	return fetch[protocol.Volume](ctx, c, request{method: http.MethodGet, collection: "volumes", path: []string{name}})
}

// Volumes returns the volumes that the token may see, by name.
func (c *Client) Volumes(ctx context.Context) ([]protocol.Volume, error) {
	list, err := fetch[protocol.VolumeList](ctx, c, request{method: http.MethodGet, collection: "volumes"})
	if err != nil {
		return nil, err
	}
	return list.Volumes, nil
}

// DeleteVolume deletes a volume that no session holds. It is never retried,
// because a second try might find a new volume of that name.
func (c *Client) DeleteVolume(ctx context.Context, name string) error {
	return c.send(ctx, request{method: http.MethodDelete, collection: "volumes", path: []string{name}, once: true})
}
