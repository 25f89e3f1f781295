package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestHousekeepingCutsNothing(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		o := startOutside(t, "BERTH_SAVE_WITHIN=3s", "BERTH_SAVE_WITHNI=1s")
		t.Run("a misspelt variable gets a warning", func(t *testing.T) {
			if !strings.Contains(strings.ToLower(o.Log.String()), "save_within") {
				t.Errorf("the log does not name the nearest key:\n%s", &o.Log)
			}
		})
		t.Run("written files are stored unasked", o.testStoredUnasked)
		t.Run("connections and transfers carry on", o.testFlows)
		t.Run("small uploads succeed beside pauses and forks", o.testSmallUploads)
		t.Run("a pause waits for a transfer", o.testPauseInTransfer)
		t.Run("the network has no cap by default, and a cap can be raised", o.testNetworkCap)
	})
}

// reachingOutside asks for a session that may connect to web.berth.test.
func (o *outside) reachingOutside() protocol.CreateRequest {
	return protocol.CreateRequest{Env: o.env(), Network: &protocol.Network{Allow: []string{"web.berth.test"}}}
}

func update(t *testing.T, b Box, request protocol.UpdateRequest) *protocol.Session {
	t.Helper()
	session, err := b.Client.UpdateSession(Bounded(t), b.ID, request)
	Must(t, err)
	return session
}

func (o *outside) testStoredUnasked(t *testing.T) {
	b := o.NewBox(t, protocol.CreateRequest{})
	machine := vmmOf(t, OnlyMachine(t, o.Daemon))
	ephemeral := o.NewBox(t, protocol.CreateRequest{Ephemeral: true})
	Must(t, ephemeral.Put(t, "file", "never stored"))

	// Nothing syncs, and nothing asks for a checkpoint.
	o.OpenShell(t, b.ID, "main").Run("STATE=kept; echo written >file")
	written := time.Now()
	o.AwaitSession(t, b.ID, "has all its files stored", func(s *protocol.Session) bool {
		return s.StoredAt.After(written) && s.UnstoredSince.IsZero()
	})
	if stored := o.Session(t, ephemeral.ID).StoredAt; !stored.IsZero() {
		t.Errorf("an ephemeral session was stored at %s", stored)
	}

	Must(t, syscall.Kill(machine, syscall.SIGKILL))
	o.AwaitState(t, b.ID, protocol.StateCrashed)
	Must(t, Failure(o.Client.ResumeSessionFrom(Bounded(t), b.ID, protocol.FromCheckpoint)))
	o.OpenShell(t, b.ID, "main").Want("echo $STATE $(cat file)", "kept written")
}

func (o *outside) testFlows(t *testing.T) {
	request := o.reachingOutside()
	request.CheckpointInterval = Duration(0)
	b := o.NewBox(t, request)
	Must(t, b.Put(t, "large", string(NumberedBytes(0, downloadBytes))))
	startStreamsApp(t, b)
	terminal := o.OpenShell(t, b.ID, "main")
	flows := []*flow{
		outboundFlow(t, b), forwardFlow(t, b), previewFlow(t, b), uploadFlow(t, b, "sent"), downloadFlow(t, b, "large"),
	}
	through := func(name string, housekeeping func(t *testing.T)) {
		stage(t, "through "+name, func(t *testing.T) {
			housekeeping(t)
			for _, f := range flows {
				f.awaitProgress(t)
			}
		})
	}

	through("a checkpoint", func(t *testing.T) {
		update(t, b, protocol.UpdateRequest{CheckpointInterval: Duration(time.Second)})
		o.AwaitStored(t, b.ID, time.Now())
		update(t, b, protocol.UpdateRequest{CheckpointInterval: Duration(0)})
	})
	through("a fork", func(t *testing.T) {
		session, err := o.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{})
		Must(t, err)
		// The fork has the app, and none of its parent's connections are in the way of its own.
		own := forwardFlow(t, adopt(t, b, *session))
		own.finish(t)
	})
	through("a named snapshot", func(t *testing.T) {
		Must(t, Failure(o.Client.CreateSnapshot(Bounded(t), b.ID, "in-mid-stream")))
	})
	for _, f := range flows {
		f.finish(t)
	}
	terminal.Want("echo still here", "still here")
	terminal.WantSameSocket()
}

func (o *outside) testSmallUploads(t *testing.T) {
	const rounds, uploaders = 3, 2
	b := o.NewBox(t, protocol.CreateRequest{})
	ctx := Bounded(t)
	going, stop := context.WithCancel(ctx)
	var uploading errgroup.Group
	var begun, acknowledged atomic.Int64
	for range uploaders {
		uploading.Go(func() error {
			for ; going.Err() == nil; time.Sleep(10 * time.Millisecond) {
				name := strconv.FormatInt(begun.Add(1), 10)
				once := io.MultiReader(strings.NewReader(name + "\n")) // the client tries again only if it can seek
				if _, err := o.Client.WriteFile(ctx, b.ID, "small/"+name, once); err != nil {
					stop()
					return fmt.Errorf("upload %s: %w", name, err)
				}
				acknowledged.Add(1)
			}
			return nil
		})
	}
	defer func() {
		stop()
		_ = uploading.Wait() // for a test that has failed already
	}()
	awaitUploads := func() {
		enough := acknowledged.Load() + 2*uploaders
		Eventually(t, "more is uploaded", func() bool { return acknowledged.Load() >= enough || going.Err() != nil })
	}

	for range rounds {
		awaitUploads()
		// A pause that is slow to be stored gives way to those who wait.
		Eventually(t, "a pause gets through", func() bool {
			_, err := o.Client.PauseSession(ctx, b.ID)
			if !errors.Is(err, protocol.ErrInterrupted) {
				Must(t, err)
			}
			return err == nil
		})
		awaitUploads()
		fork, err := o.Client.Fork(ctx, b.ID, protocol.ForkRequest{Paused: true})
		Must(t, err)
		adopt(t, b, *fork)
	}
	stop()
	Must(t, uploading.Wait())
	b.Want(t, fmt.Sprintf("sort -n small/* | diff - <(seq %d)", acknowledged.Load()), "")
}

func (o *outside) testPauseInTransfer(t *testing.T) {
	b := o.NewBox(t, protocol.CreateRequest{})
	upload := uploadFlow(t, b, "sent")
	b.Want(t, "true", "") // by now the upload has reached the guest too
	var pausing errgroup.Group
	ctx := Bounded(t)
	pausing.Go(func() error { return Failure(o.Client.PauseSession(ctx, b.ID)) })
	for range 30 { // some seconds
		upload.awaitProgress(t)
	}
	upload.finish(t)
	Must(t, pausing.Wait())
}

func (o *outside) testNetworkCap(t *testing.T) {
	b := o.NewBox(t, o.reachingOutside())
	if limits := o.Session(t, b.ID).Limits; limits.NetworkMiB != 0 || limits.PackagesMiB != 0 {
		t.Errorf("by default a session has the limits %+v", limits)
	}
	capAt := func(mib int) {
		got := update(t, b, protocol.UpdateRequest{Limits: protocol.Limits{NetworkMiB: mib}})
		if got.Limits.NetworkMiB != mib {
			t.Fatalf("asked for a cap of %d MiB, the session has %+v", mib, got.Limits)
		}
	}
	const fetch = "curl -sS -o large http://web.berth.test:$PLAIN/large && wc -c <large"
	capAt(1)
	wantNetworkRefusal(t, b, fetch, "limits.network_mib")
	capAt(100)
	b.Want(t, fetch, strconv.Itoa(2<<20))
}
