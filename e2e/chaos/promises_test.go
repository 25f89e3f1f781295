package chaos

import (
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// judgePart judges a session that runs on host a, of whose history only a part is given.
func judgePart(sandbox bool, events ...[]Event) []Finding {
	start := []Event{
		{Kind: Joined, Sandbox: sandbox, Lease: 8 * time.Second, Duration: 15 * time.Second},
		stored(1, 1, protocol.StateRunning, "a"),
	}
	findings := judge(append(start, slices.Concat(events...)...))
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Breach == NoProgress })
}

func at(second int64, e Event) Event {
	e.At = time.Unix(second, 0)
	return e
}

// aimed is a fault on the session's own path.
func aimed(kind Kind, fault Fault) Event {
	e := Event{Kind: kind, Fault: fault}
	switch {
	case slices.Contains(HostFaults, fault):
		e.Host = "a"
	case slices.Contains(GatewayFaults, fault):
		e.Gateway = "1"
	}
	return e
}

func during(fault Fault, events ...Event) []Event {
	return slices.Concat([]Event{aimed(Struck, fault)}, events, []Event{aimed(Healed, fault)})
}

func TestWhatExcusesAMissingWrite(t *testing.T) {
	// g1n1 and f1 are acknowledged before the checkpoint, and g1n2 and f2 after it.
	work := []Event{
		typed(1, 1), heard(Echo, 1, 0, "g1n1\n"), {Kind: Wrote, Generation: 1, Text: "f1"},
		at(2, saved(1, stored(2, 1, protocol.StateRunning, "a"))),
		typed(1, 2), heard(Echo, 1, 5, "g1n2\n"), {Kind: Wrote, Generation: 1, Text: "f2"},
	}
	all, older := found("g1n1 g1n2", "f1", "f2"), found("g1n1", "f1")
	kept := func(contents Event) Event {
		contents.Kind = Kept
		return contents
	}
	for _, c := range []struct {
		name     string
		sandbox  bool
		fault    Fault
		next     string // the host of the next generation
		contents []Event
		want     Breach
	}{
		{"a killed VMM keeps all", false, KillGuest, "a", []Event{all}, ""},
		{"a killed VMM loses an upload", false, KillGuest, "a", []Event{found("g1n1 g1n2", "f1")}, WriteLost},
		{"a killed VMM loses a line", false, KillGuest, "a", []Event{found("g1n1", "f1", "f2")}, WriteLost},
		{"a panic loses the newest", false, PanicGuest, "a", []Event{older}, WriteLost},
		{"a reboot loses the newest", true, Reboot, "a", []Event{older}, WriteLost},
		{"a restart loses the newest", true, Restart, "b", []Event{older, kept(all)}, WriteLost},
		{"a killed sandbox loses the newest", true, KillGuest, "a", []Event{older}, ""},
		{"a killed sandbox loses what was stored", true, KillGuest, "a", []Event{found("g1n1")}, WriteLost},
		{"a lost folder loses the newest", false, LoseHost, "b", []Event{older}, ""},
		{"a lost folder loses what was stored", false, LoseHost, "b", []Event{found("g1n1")}, WriteLost},
		{"a killed host loses the newest", true, KillHost, "a", []Event{older}, WriteLost},
		{"a host that stops in an outage loses them", true, StopHostInOutage, "b", []Event{older}, WriteLost},
		{"a host that was passed over keeps them", true, KillHostForLong, "b", []Event{older, kept(all)}, ""},
		{"a kept snapshot lacks them", true, KillHostForLong, "b", []Event{older, kept(older)}, WriteLost},
		{"they are set aside though nobody moved on", true, KillHost, "a", []Event{older, kept(all)}, WriteLost},
		{"what was stored is only kept", true, CutOffHost, "b", []Event{found("g1n1"), kept(all)}, WriteLost},
		{"a full disk crashes the guest", true, FillDisk, "a", []Event{all}, Interrupted},
		{"a fork crashes the guest", true, Fork, "a", []Event{all}, Interrupted},
	} {
		t.Run(c.name, func(t *testing.T) {
			crash := during(c.fault,
				stored(3, 1, protocol.StateCrashed, ""), stored(4, 2, protocol.StateRunning, c.next))
			wantOnly(t, judgePart(c.sandbox, work, crash, c.contents), c.want)
		})
	}

	t.Run("a killed sandbox excuses nothing of the next generation", func(t *testing.T) {
		crash := during(KillGuest, stored(3, 1, protocol.StateCrashed, ""), stored(4, 2, protocol.StateRunning, "a"),
			Event{Kind: Wrote, Generation: 2, Text: "f3"})
		wantOnly(t, judgePart(true, work, crash, []Event{older}), WriteLost)
	})
}

func TestWhatExcusesACut(t *testing.T) {
	cut := Event{Kind: Cut}
	cutAt := func(second int64, faults []Event) []Event {
		return slices.Concat(faults, []Event{at(second, carried(2)), carried(3), cut})
	}
	bothStores := during(RestartRedis, during(SlowBucket)...)
	for _, c := range []struct {
		name   string
		events []Event
		want   Breach
	}{
		{"nothing", []Event{cut}, Interrupted},
		{"a checkpoint", []Event{{Kind: Stood}, cut}, Interrupted},
		{"a fork", during(Fork, cut), Interrupted},
		{"a snapshot", during(Snapshot, cut), Interrupted},
		{"a stalled bucket", during(StallBucket, cut), Interrupted},
		{"a full disk", during(FillDisk, cut), Interrupted},
		{"Redis", during(WipeRedis, cut), Interrupted},
		{"another host", []Event{{Kind: Struck, Fault: KillHost, Host: "b"}, cut}, Interrupted},
		{"another gateway", []Event{{Kind: Struck, Fault: KillGateway, Gateway: "2"}, cut}, Interrupted},
		{"another session", []Event{{Kind: Struck, Fault: KillGuest, Session: "t"}, cut}, Interrupted},
		{"a fault that it outlived", append(during(FreezeHost), carried(2), carried(3), cut), Interrupted},
		{"a host cut off, a lease before", cutAt(8, during(CutOffHost)), Interrupted},
		{"Redis and the bucket, a lease before", cutAt(8, bothStores), Interrupted},
		{"Redis alone, just before", cutAt(1, during(RestartRedis)), Interrupted},
		{"a fault before it was made", append(during(KillHost), Event{Kind: Dialing}, cut), Interrupted},

		{"its host", during(StopHost, cut), ""},
		{"its gateway", during(KillGateway, cut), ""},
		{"its guest", during(Reboot, cut), ""},
		{"a fault that it learns of late", append(during(KillHost), carried(2), cut), ""},
		{"Redis and the bucket at once", during(FailBucket, during(RestartRedis, cut)...), ""},
		{"a lease that lapses after both are back", cutAt(7, bothStores), ""},
		{"a lease that lapses after its host is back", cutAt(7, during(CutOffHost)), ""},
		{"a pause", []Event{{Kind: Pausing}, carried(2), carried(3), cut}, ""},

		{"it answers while an upload waits", during(StallBucket, Event{Kind: Held}, carried(2), carried(3)), ""},
		{"it stands still while one does", during(StallBucket, Event{Kind: Held}, carried(2)), Interrupted},
	} {
		t.Run(c.name, func(t *testing.T) {
			connected := []Event{{Kind: Dialing, Gateway: "1"}, carried(1)}
			wantOnly(t, judgePart(true, connected, c.events), c.want)
		})
	}
}

func TestHowLongAWriteMayWait(t *testing.T) {
	checkpoint := func(second int64) Event {
		return at(second, saved(second, stored(2, 1, protocol.StateRunning, "a")))
	}
	for _, c := range []struct {
		name   string
		events []Event
		want   Breach
	}{
		{"within save_within", []Event{checkpoint(15), at(99, Event{Kind: Told})}, ""},
		{"far longer", []Event{checkpoint(30)}, StoredLate},
		{"until a sandbox is killed", []Event{at(30, aimed(Struck, KillGuest))}, StoredLate},
		{"a record of an earlier state", []Event{checkpoint(1), at(30, Event{Kind: Told})}, StoredLate},
		{"backing off from a long stall", []Event{{Kind: Stood, Duration: time.Second}, checkpoint(55)}, ""},
		{"longer than that", []Event{{Kind: Stood, Duration: time.Second}, checkpoint(70)}, StoredLate},
		{"for a failing bucket", append(during(FailBucket, at(50, Event{Kind: Told})), checkpoint(60)), ""},
		{"long after it is well", append(during(FailBucket, at(20, Event{Kind: Told})), checkpoint(60)), StoredLate},
	} {
		t.Run(c.name, func(t *testing.T) {
			wrote := []Event{at(1, Event{Kind: Wrote, Generation: 1, Text: "f1"})}
			wantOnly(t, judgePart(true, wrote, c.events), c.want)
		})
	}
}
