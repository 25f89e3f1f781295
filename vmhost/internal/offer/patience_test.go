package offer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

func TestAPlatformIsWaitedForFromWhenItWasLastOnOffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := directory.NewMemory()
		defer d.Close()
		p := NewPatience(d, time.Minute)
		old := runtime.Platform{Driver: "qemu", Version: "7.2"}
		wantLeft := func(after, want time.Duration) {
			t.Helper()
			time.Sleep(after)
			if got := p.Left(t.Context(), old); got != want {
				t.Errorf("%s are left, want %s", got, want)
			}
		}
		wantLeft(20*time.Second, 40*time.Second)
		host := directory.Host{ID: "other", Runtimes: []protocol.HostRuntime{{Platform: old.String()}}}
		if err := d.Announce(t.Context(), host, time.Hour); err != nil {
			t.Fatal(err)
		}
		wantLeft(59*time.Minute+50*time.Second, time.Minute)
		wantLeft(time.Minute, 0)
	})
}

func TestARefusedMachineIsWaitedForFromItsFirstRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPatience(nil, time.Minute)
		p.Refused("one")
		time.Sleep(45 * time.Second)
		if left := p.Refused("one"); left != 15*time.Second || p.GaveUp("one") {
			t.Errorf("%s are left", left)
		}
		time.Sleep(15 * time.Second)
		if !p.GaveUp("one") || p.GaveUp("another") {
			t.Errorf("it gave up on one: %t, and on another: %t", p.GaveUp("one"), p.GaveUp("another"))
		}
	})
}
