//go:build linux

package leftover

import (
	"reflect"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

func running() record.Record {
	r := record.Record{Tenant: "tenant", ID: "s", Generation: 2}
	r.Own("here", "a", 5)
	return r
}

func TestANoteCountsFromConfirmUntilDisown(t *testing.T) {
	written, err := Draft(t.TempDir(), running())
	if _, found := Read(written.Dir); err != nil || found {
		t.Fatalf("a draft was found (%t): %v", found, err)
	}
	err = written.Confirm()
	if read, found := Read(written.Dir); err != nil || !found || !reflect.DeepEqual(read, written) {
		t.Fatalf("read %+v, not %+v: %v", read, written, err)
	}
	written.Disown()
	if _, found := Read(written.Dir); found {
		t.Error("a folder that is being removed was found")
	}
}

func TestTheFateOfFiles(t *testing.T) {
	seize := func(r *record.Record) {
		r.Epoch++
		r.Disown(protocol.StateCrashed, protocol.ReasonHostLost, "")
	}
	runElsewhere := func(r *record.Record) { r.Own("there", "b", r.Epoch+1) }
	pause := func(r *record.Record) { r.Disown(protocol.StatePaused, protocol.ReasonIdle, "") }
	storeFiles := func(r *record.Record) { r.Files = "files" }
	rollBack := func(r *record.Record) { r.Generation++ }
	remove := func(r *record.Record) { r.State = protocol.StateTerminated }
	type steps = []func(*record.Record)
	for name, c := range map[string]struct {
		since steps
		want  Fate
	}{
		"nothing has happened":        {nil, GoOnFrom},
		"seized":                      {steps{seize}, GoOnFrom},
		"paused before the host died": {steps{pause}, Drop},
		"stored before the next died": {steps{seize, storeFiles}, Drop},
		"deleted":                     {steps{seize, remove}, Drop},
		"running elsewhere":           {steps{seize, runElsewhere}, SetAside},
		"paused elsewhere":            {steps{seize, runElsewhere, pause}, SetAside},
		"lost there too":              {steps{seize, runElsewhere, seize}, SetAside},
		"rolled back":                 {steps{seize, pause, rollBack}, SetAside},
	} {
		r := running()
		f := Folder{HostID: r.HostID, Epoch: r.Epoch, Generation: r.Generation}
		for _, step := range c.since {
			step(&r)
		}
		if got := f.FateUnder(r); got != c.want {
			t.Errorf("%s: the fate is %d, want %d", name, got, c.want)
		}
	}
}

func TestFilesThatTheRecordLacksAreNeverDropped(t *testing.T) {
	r := running()
	r.Volumes = []stored.Mounted{{Mount: protocol.Mount{Name: "data"}}}
	f, err := Draft(t.TempDir(), r)
	if err != nil {
		t.Fatal(err)
	}
	r.Disown(protocol.StateCrashed, protocol.ReasonGuestHung, "")
	if err := f.MarkUnstored(); err != nil || f.FateUnder(r) != SetAside {
		t.Errorf("files that could not be stored have the fate %d: %v", f.FateUnder(r), err)
	}
	r.Epoch++
	r.State = protocol.StateTerminated
	if got := f.FateUnder(r); got != SetAside {
		t.Errorf("the volume of a session that another host deleted has the fate %d", got)
	}
}
