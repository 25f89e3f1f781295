package backend

import (
	"context"

	"github.com/berth-sh/berth/protocol"
)

// CreateVolume makes an empty volume.
func (c *Caller) CreateVolume(ctx context.Context, r protocol.VolumeRequest) (*protocol.Volume, error) {
	return fetch[protocol.Volume](ctx, c, Request{Op: protocol.OpCreateVolume}, r)
}

func (c *Caller) Volume(ctx context.Context, name string) (*protocol.Volume, error) {
	return fetch[protocol.Volume](ctx, c, Request{Op: protocol.OpGetVolume, IDs: []string{name}}, nil)
}

// Volumes returns those that the caller may see, by name.
func (c *Caller) Volumes(ctx context.Context) (*protocol.VolumeList, error) {
	return fetch[protocol.VolumeList](ctx, c, Request{Op: protocol.OpListVolumes}, nil)
}

// DeleteVolume deletes a volume that no session holds.
func (c *Caller) DeleteVolume(ctx context.Context, name string) error {
	return c.callForNothing(ctx, Request{Op: protocol.OpDeleteVolume, IDs: []string{name}})
}
