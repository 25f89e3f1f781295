//go:build linux

package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

func createVolume(r *request, body protocol.VolumeRequest) error {
	made, err := r.Volumes.Create(r.Context(), r.principal, body, r.idempotencyKey())
	return r.created("/v1/volumes/"+made.Name, made, err)
}

func listVolumes(r *request) error {
	volumes, err := r.Volumes.List(r.Context(), r.principal)
	return r.ok(protocol.VolumeList{Volumes: volumes}, err)
}

func getVolume(r *request) error {
	return r.ok(r.Volumes.Get(r.Context(), r.principal, r.PathValue("name")))
}

func deleteVolume(r *request) error {
	return r.done(r.Volumes.Delete(r.Context(), r.principal, r.PathValue("name")))
}

func createVolumeFromArchive(r *request) error {
	size, err := r.number("size_mib", 0)
	if err != nil {
		return err
	}
	shared, err := r.flag("shared")
	if err != nil {
		return err
	}
	asked := protocol.VolumeRequest{Name: r.PathValue("name"), SizeMiB: int(size), Shared: shared}
	key := rand.Text()
	filler := record.NewID(r.principal.Tenant, r.principal.Owner, key)
	fill := func(ctx context.Context) error { return r.unpackInto(ctx, asked.Name, key) }
	made, err := r.Volumes.CreateFilled(r.Context(), r.principal, asked, filler, fill)
	return r.created("/v1/volumes/"+made.Name, made, err)
}

// unpackInto has a session of its own unpack the request's body, so the host parses neither the archive nor
// the file system.
func (r *request) unpackInto(ctx context.Context, name, idempotencyKey string) error {
	const path = "/volume"
	policy := r.host.Policies.Of(r.principal.Tenant)
	// The timeouts end the session if nothing here gets to.
	ttl := protocol.Duration(volume.FillTimeout)
	view, err := r.host.Create(ctx, r.principal, protocol.CreateRequest{
		Ephemeral: true, IdleTimeout: new(protocol.Duration(time.Minute)), TTL: min(ttl, cmp.Or(policy.MaxTTL, ttl)),
		// So that a crash cannot leave part of the archive stored.
		CheckpointInterval: new(protocol.Duration(0)),
		Limits:             protocol.Limits{FileMiB: cmp.Or(policy.Most.FileMiB, protocol.MaxVolumeMiB)},
		Metadata:           map[string]string{"filling_volume": name},
		Volumes:            []protocol.Mount{{Name: name, Path: path}},
	}, idempotencyKey)
	if err != nil {
		return err
	}
	filler, err := r.host.Open(ctx, r.principal, view.ID, protocol.AccessOwn)
	if err != nil {
		return err
	}
	defer filler.Close()
	_, err = filler.Files.Upload(ctx, guest.File{Op: guest.OpUnpack, Path: path}, r.Body, r.ContentLength)
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), volume.FillTimeout)
	defer cancel()
	if deleteErr := filler.Delete(ending); err == nil {
		err = deleteErr
	}
	switch {
	case errors.Is(err, protocol.ErrDiskFull):
		return protocol.ErrDiskFull.Errorf("the archive does not fit in volume %s: give it a larger size", name)
	case errors.Is(err, cluster.ErrMoved): // no other host can have the body again
		return protocol.ErrInterrupted.Errorf(
			"the host stopped filling volume %s, which was not made; send the archive again", name)
	}
	return err
}
