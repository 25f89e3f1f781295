//go:build linux

package collect

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

func TestUnusedObjectsGoAtTheSecondScanAGraceLater(t *testing.T) {
	w := newWorld(t)
	w.pause("a", noise(1, block))
	kept, orphan := w.machine(session("a")), w.upload(session("a")+"machine/", nil, noise(2, block))
	others := []string{
		"templates/packs/x", "tenants/other/sessions/a/machine/packs/x", tenantPrefix(tenant) + "audit/x",
	}
	for _, key := range others {
		must(t, w.bucket.Put(t.Context(), key, nil))
	}
	w.scans(1)
	must(t, w.collector().collect(t.Context(), tenant))
	w.wantOnly(kept, orphan)
	w.scans(1)
	w.wantOnly(kept)
	for _, key := range others {
		_, _, err := w.bucket.Get(t.Context(), key)
		must(t, err)
	}
}

func TestObjectThatIsUsedInBetweenStartsAfresh(t *testing.T) {
	w, volume := newWorld(t), tenantPrefix(tenant)+"volumes/v/"
	m := w.upload(volume, nil, noise(1, block))
	w.scans(1)
	w.set(volume, fields{"data": m.Ref()})
	w.scans(1)
	w.set(volume, fields{"data": nil})
	w.scans(1)
	w.wantOnly(m)
	w.scans(1)
	w.wantOnly()
}

func TestSharedPacksGoWithTheirLastUser(t *testing.T) {
	w, content, named := newWorld(t), noise(1, 2*block), tenantPrefix(tenant)+"snapshots/n/"
	w.pause("parent", content)
	first := w.machine(session("parent"))
	w.fork("parent", "fork")
	w.set(named, fields{"machine": first.Ref()})
	w.pause("fork", append(noise(2, block), content...))
	w.pause("parent", noise(3, block))
	w.end("parent")
	w.scans(3)
	w.wantOnly(first, w.machine(session("fork")))
	must(t, w.bucket.Delete(t.Context(), named+"record"))
	w.scans(2)
	w.wantOnly(w.machine(session("fork")))
	w.end("fork")
	w.scans(2)
	w.wantOnly()
	if left := w.keys(ownPrefix(tenant)); len(left) != 1 {
		t.Errorf("collection has left %v of its own", left)
	}
}

func TestReferencesCountAtAnyDepthButNotInUsersText(t *testing.T) {
	w, missing := newWorld(t), session("a")+"machine/manifests/missing"
	deep := w.upload(session("b"), nil, noise(1, 9))
	quoted := w.upload(session("b"), nil, noise(2, 9))
	template := w.upload(session("b"), nil, noise(3, 9))
	w.set(session("a"), fields{
		"id": "a", "state": "crashed",
		"volumes": []any{fields{"data": deep.Ref()}}, "origin": fields{"image": fields{"manifest": template.Ref()}},
		"metadata": fields{"x": quoted.Ref(), "y": missing}, "detail": missing, "subject": missing,
	})
	w.scans(3)
	w.wantOnly(deep, template)
}

func TestWhatCannotBeReadStopsEveryDeletion(t *testing.T) {
	record := session("a") + "record"
	replace := func(from, to string) func(string) string {
		return func(object string) string { return strings.Replace(object, from, to, 1) }
	}
	for name, c := range map[string]struct {
		manifest bool
		spoil    func(object string) string // to nothing, to delete it
	}{
		"record cut short":      {false, func(o string) string { return o[:len(o)/2] }},
		"record emptied":        {false, func(string) string { return "null" }},
		"later record":          {false, replace(`"version":1`, `"version":2`)},
		"later catalogue":       {false, replace(`"version":1`, `"format":2`)},
		"spoiled reference":     {false, replace("tenants/", "tenantr/")},
		"unknown field":         {false, replace(`"machine":`, `"future":`)},
		"field of a wrong type": {false, replace(`"id":`, `"volumes":{},"id":`)},
		"missing manifest":      {true, func(string) string { return "" }},
		"damaged manifest":      {true, func(o string) string { return o[:len(o)-1] }},
		"later manifest":        {true, func(o string) string { return o[:7] + "\x02" + o[8:] }},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.pause("a", noise(1, block))
			key := record
			if c.manifest {
				key = string(w.machine(session("a")).Ref())
			}
			good, _, err := w.bucket.Get(t.Context(), key)
			must(t, err)
			if bad := c.spoil(string(good)); bad == "" {
				must(t, w.bucket.Delete(t.Context(), key))
			} else {
				must(t, w.bucket.Put(t.Context(), key, []byte(bad)))
			}
			for range 3 {
				if err := w.tryScan(t.Context()); err == nil || !strings.Contains(err.Error(), key) {
					t.Fatalf("got %v, want a failure that names %s", err, key)
				}
			}
			must(t, w.bucket.Put(t.Context(), key, good))
			w.scans(2)
			w.wantContent(session("a"), noise(1, block))
		})
	}
}

func TestRecordOfAnUnknownKindStopsEveryDeletion(t *testing.T) {
	w, widget := newWorld(t), tenantPrefix(tenant)+"widgets/w/"
	m := w.upload(widget, nil, noise(1, 9))
	w.set(widget, fields{"data": m.Ref()})
	for range 3 {
		if err := w.tryScan(t.Context()); err == nil || !strings.Contains(err.Error(), widget+"record") {
			t.Fatalf("got %v, want a failure that names the record", err)
		}
	}
	w.wantOnly(m)
}

func TestDamagedFindingsAreForgotten(t *testing.T) {
	w := newWorld(t)
	orphan := w.upload(session("a"), nil, noise(1, 9))
	fromTheFuture := fmt.Sprintf(`{"version":1,"scanned_at":"2999-01-01T00:00:00Z","unused":{%q:""}}`, orphan.Ref())
	for _, findings := range []string{"{", fromTheFuture} {
		must(t, w.bucket.Put(t.Context(), ownPrefix(tenant)+"findings", []byte(findings)))
		w.scans(1)
		w.wantOnly(orphan)
	}
	w.scans(1)
	w.wantOnly()
}

func TestPauseMayOutlastAnyGrace(t *testing.T) {
	w := newWorld(t)
	for seed := range byte(2) { // its first pause, and a later one
		w.wake("a")
		w.upload(session("a")+"machine/", nil, noise(9, block)) // a pause that failed
		commit := w.beginPause("a", noise(seed, block))
		w.scans(4)
		commit()
		w.wake("a")
		w.scans(2)
		w.wantContent(session("a"), noise(seed, block))
		w.wantOnly(w.machine(session("a")))
	}
}

func TestUploadThatKeepsGoingIsSpared(t *testing.T) {
	w := newWorld(t)
	var parts []*snapshot.Manifest
	for seed := range byte(4) {
		parts = append(parts, w.upload(tenantPrefix(tenant)+"templates/", nil, noise(seed, 9)))
		parts = append(parts, w.upload(session("a")+"rescue/", nil, noise(seed, 9)))
		w.scans(1)
	}
	w.wantOnly(parts...)
	w.scans(1)
	w.wantOnly()
}

func TestScansOfALargeTenantTakeTurns(t *testing.T) {
	w := newWorld(t)
	w.window = 5
	var kept []*snapshot.Manifest
	for i, id := range strings.Split("abcdef", "") {
		w.pause(id, noise(byte(i), 9))
		w.upload(session(id)+"output/", nil, noise(9, 9))
		kept = append(kept, w.machine(session(id)))
	}
	w.scans(2)
	if left := len(w.stored()); left < 24-w.window || left == 24 {
		t.Errorf("%d of 24 objects are left after two scans of %d", left, w.window)
	}
	w.scans(10)
	w.wantOnly(kept...)
}

func TestPurgedRecordIsReadOnce(t *testing.T) {
	w := newWorld(t)
	for _, id := range []string{"a", "c", "d"} {
		w.set(session(id), fields{"id": id, "state": "terminated", "purged": true})
	}
	w.pause("b", noise(1, 9))
	w.pause("e", noise(2, 9))
	w.scans(1)
	var read []string
	w.hooks.before = func(verb, key string) error {
		if verb == "get" && strings.HasSuffix(key, "/record") {
			read = append(read, key)
		}
		return nil
	}
	w.scans(1)
	slices.Sort(read)
	if !slices.Equal(read, []string{session("b") + "record", session("e") + "record"}) {
		t.Errorf("the second scan read %v", read)
	}
}

func TestOnlyTheElectedHostCollectsAndAFailingTenantHoldsUpNoOther(t *testing.T) {
	w, hosts := newWorld(t), directory.NewMemory()
	defer hosts.Close()
	_, err := w.store.Tenant(t.Context(), "aaa")
	must(t, err)
	must(t, w.bucket.Put(t.Context(), ownPrefix("aaa")+"findings", []byte(`{"version":2}`)))
	w.upload(session("a"), nil, noise(1, 9))
	_, err = hosts.Claim(t.Context(), lease, "elected", time.Hour)
	must(t, err)

	idle := &hooked{Bucket: w.bucket, before: func(verb, key string) error {
		t.Errorf("a host that is not elected did %s %s", verb, key)
		return errOutage
	}}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for id, b := range map[string]*hooked{"elected": w.hooks, "other": idle} {
		log := slog.New(slog.DiscardHandler)
		env := Environment{Bucket: b, Snapshots: w.store, Directory: hosts, HostID: id, Lease: time.Hour, Log: log}
		running.Go(func() { Run(ctx, Config{Grace: protocol.Duration(20 * time.Millisecond)}, env) })
	}
	for deadline := time.Now().Add(time.Minute); len(w.stored()) > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("nothing was collected")
		}
	}
}

func TestScanPassesOverTheAuditTrail(t *testing.T) {
	w := newWorld(t)
	w.pause("a", noise(1, block))
	w.upload(session("a")+"machine/", nil, noise(2, block))
	// A scan that saw this would stop at it as a damaged record.
	must(t, w.hooks.Bucket.(handoverWriter).Bucket.Put(t.Context(), tenantPrefix(tenant)+"audit/trails/record", nil))
	w.scans(2)
	w.wantOnly(w.machine(session("a")))
}
