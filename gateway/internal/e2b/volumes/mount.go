package volumes

import (
	"context"
	"errors"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// borrowerKey is in the metadata of a session that has a volume for one request.
	borrowerKey = "volume_content"
	borrowedAt  = "/volume"
	// patience is how long a request waits for those of others to let the volume go.
	patience = 45 * time.Second
	// A borrower that its gateway has left ends after borrowerIdle.
	borrowerIdle = 20 * time.Second
	// endTimeout bounds the storing of a volume that was written.
	endTimeout = 10 * time.Minute
)

// mount is a volume in a session. Its Files reach nothing else there, whatever links they meet.
type mount struct {
	backend.Files
	volume *protocol.Volume
	// borrowed says that the session was made for this request, and writable that it then holds the volume.
	borrowed, writable bool
}

// errBusy is that of a volume which will soon be free, or be with a session that can be used.
var errBusy = protocol.ErrVolumeInUse.Errorf(
	"other requests, or a session of another user, have kept the volume for %s; try again", patience)

// open returns the session that holds the volume, or else one of its own. [mount.close] must follow.
func open(ctx context.Context, caller *backend.Caller, name, identity string, writable bool) (*mount, error) {
	for deadline := time.Now().Add(patience); ; {
		m, err := tryOpen(ctx, caller, name, identity, writable)
		if err != errBusy || time.Now().After(deadline) { //nolint:errorlint // any other volume_in_use is final
			return m, err
		}
		if err := cluster.Sleep(ctx, 100*time.Millisecond+rand.N(200*time.Millisecond)); err != nil {
			return nil, err
		}
	}
}

func tryOpen(ctx context.Context, caller *backend.Caller, name, identity string, writable bool) (*mount, error) {
	v, err := caller.Volume(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case identityOf(v) != identity:
		return nil, errOtherVolume
	case v.HeldBy != "":
		return inHolder(ctx, caller, v)
	}
	return borrow(ctx, caller, v, writable)
}

var errOtherVolume = protocol.ErrTokenInvalid.Errorf("the token is for another volume")

func inHolder(ctx context.Context, caller *backend.Caller, v *protocol.Volume) (*mount, error) {
	holder, err := caller.Session(ctx, v.HeldBy)
	if wire.IsGone(err) { // it is being made or has just ended, unless it is another user's
		return nil, errBusy
	}
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(holder.Volumes, func(m protocol.Mount) bool { return m.Name == v.Name })
	ending := holder.State == protocol.StateTerminated || holder.State == protocol.StatePausing
	if i < 0 || ending || holder.Metadata[borrowerKey] != "" {
		return nil, errBusy
	}
	if options, ok := access.OptionsOf(holder); ok && !options.Usable(holder) {
		return nil, protocol.ErrVolumeInUse.Errorf(
			"volume %s is mounted in the sandbox %s, which is paused; connect to that, or kill it", v.Name, holder.ID)
	}
	at := path.Clean(holder.Volumes[i].Path)
	return &mount{Files: backend.Files{Caller: caller, Session: holder.ID, Sudo: holder.Sudo, Within: at}}, nil
}

func borrow(ctx context.Context, caller *backend.Caller, v *protocol.Volume, writable bool) (*mount, error) {
	// Only a create that is waited for gives the id to delete.
	steady, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	session, err := caller.CreateSession(steady, protocol.CreateRequest{
		Template: "default", Ephemeral: true, Network: &protocol.Network{},
		IdleTimeout: new(protocol.Duration(borrowerIdle)), CheckpointInterval: new(protocol.Duration(0)),
		Metadata: map[string]string{borrowerKey: v.Name},
		Volumes:  []protocol.Mount{{Name: v.Name, Path: borrowedAt, ReadOnly: !writable}},
	})
	if errors.Is(err, protocol.ErrVolumeInUse) {
		return nil, errBusy
	}
	if err != nil {
		return nil, err
	}
	files := backend.Files{Caller: caller, Session: session.ID, Sudo: session.Sudo, Within: borrowedAt}
	return &mount{Files: files, volume: v, borrowed: true, writable: writable}, nil
}

// close ends a session that was made for the request. With nil, what that wrote is stored and the volume is free.
func (m *mount) close(ctx context.Context) error {
	if !m.borrowed {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	err := m.Caller.DeleteSession(ctx, m.Session)
	if !m.writable {
		return nil // it holds nothing, and ends once it is idle
	}
	if err != nil {
		return err
	}
	now, err := m.Caller.Volume(ctx, m.volume.Name)
	if err == nil && now.UpdatedAt.Equal(m.volume.UpdatedAt) {
		return protocol.ErrInterrupted.Errorf("the machine that changed volume %s ended before it was stored", now.Name)
	}
	return err
}
