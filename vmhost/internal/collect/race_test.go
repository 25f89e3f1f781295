//go:build linux

package collect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func TestManifestRetiredDuringAScanIsNoFailure(t *testing.T) {
	w, content := newWorld(t), noise(1, block)
	w.pause("a", content)
	for seed := range byte(3) {
		doomed := string(w.machine(session("a")).Ref())
		w.hooks.before = func(_, key string) error {
			if key == doomed {
				content, doomed = append(content, noise(seed+2, block)...), ""
				w.pause("a", content)
			}
			return nil
		}
		w.scans(1)
	}
	w.wantContent(session("a"), content)
}

// Each scan lists the one record that names the snapshot, and reads it only when that has passed it on.
func TestReferenceThatSlipsPastEveryScanIsKept(t *testing.T) {
	named := tenantPrefix(tenant) + "snapshots/n/"
	t.Run("from fork to fork", func(t *testing.T) {
		w, holder := newWorld(t), "a"
		w.pause(holder, noise(1, block))
		w.hooks.before = func(_, key string) error {
			if key == session(holder)+"record" {
				w.fork(holder, holder+"a")
				w.end(holder)
				holder += "a"
			}
			return nil
		}
		w.scans(4)
		w.wantContent(session("aaaaa"), noise(1, block))
	})
	t.Run("back to the session that stored it", func(t *testing.T) {
		w := newWorld(t)
		w.pause("a", noise(1, block))
		ref := w.machine(session("a")).Ref()
		w.set(session("a"), fields{"shared": true})
		w.set(named, fields{"machine": ref})
		w.pause("a", noise(2, block))
		w.scans(1)
		w.set(session("a"), fields{"machine": ref, "generation": 2})
		if notes := w.keys(handoverPrefix(tenant)); len(notes) != 1 {
			t.Errorf("a rollback left the handovers %v", notes)
		}
		w.scans(1)
		w.pause("a", noise(3, block))
		if notes := w.keys(handoverPrefix(tenant)); len(notes) != 0 {
			t.Errorf("a pause left the handovers %v", notes)
		}
	})
}

func TestHostThatIsOvertakenDeletesNothing(t *testing.T) {
	w := newWorld(t)
	m := w.upload(session("a"), nil, noise(1, block))
	w.scans(1)
	w.hooks.before = func(verb, key string) error {
		if verb == "list" && key == handoverPrefix(tenant) {
			w.set(session("b"), fields{"id": "b", "state": "paused", "machine": m.Ref()})
			other := openWorld(t, w.dir)
			other.graces.Store(w.graces.Load())
			other.scans(1)
		}
		return nil
	}
	if err := w.tryScan(t.Context()); !errors.Is(err, bucket.ErrConflict) {
		t.Errorf("got %v", err)
	}
	w.wantOnly(m)
}

// atEveryStep runs one scan that has both deleting and rewriting to do, again and again from the same start,
// with a hook that fires at its first call to the bucket, then at its second, and so on. Then it lets collection
// finish. The hook may change want, which has the content of each session.
func atEveryStep(t *testing.T, hook func(w *world, want map[string][]byte, cancel func()) (sticky error)) {
	t.Parallel()
	start := newWorld(t)
	start.pause("gone", noise(2, block))
	start.fork("gone", "b")
	start.pause("b", noise(3, block))
	start.end("gone")
	start.scans(2)
	start.fork("b", "c")
	thin := start.thin()
	for step, fired := 0, true; fired; step++ {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(start.dir)))
		w, want := openWorld(t, dir), map[string][]byte{"a": thin, "b": noise(3, block), "c": noise(3, block)}
		w.graces.Store(start.graces.Load())
		ctx, cancel := context.WithCancel(t.Context())
		var sticky error
		calls := 0
		fired, w.hooks.before = false, func(string, string) error {
			calls++
			if calls == step+1 {
				fired, sticky = true, hook(w, want, cancel)
			}
			return sticky
		}
		if err := w.tryScan(ctx); err != nil && sticky == nil && ctx.Err() == nil {
			t.Errorf("step %d: %v", step, err)
		}
		cancel()
		w.hooks.before = nil
		w.scans(4)
		var used []string
		for id, content := range want {
			w.wantContent(session(id), content)
			m := w.machine(session(id))
			used = append(used, string(m.Ref()))
			for name := range m.Packs {
				used = append(used, name)
			}
		}
		left := slices.DeleteFunc(w.stored(), func(key string) bool { return slices.Contains(used, key) })
		if len(left) > 0 {
			t.Fatalf("step %d: %s are left over", step, strings.Join(left, ", "))
		}
		if !fired && step < 25 {
			t.Fatalf("the scan had only %d steps", step)
		}
	}
}

func TestKilledAtEveryStepItLosesNothingAndFinishesLater(t *testing.T) {
	atEveryStep(t, func(*world, map[string][]byte, func()) error { return errOutage })
}

func TestCancelledAtEveryStepItLosesNothingAndFinishesLater(t *testing.T) {
	atEveryStep(t, func(_ *world, _ map[string][]byte, cancel func()) error {
		cancel()
		return nil
	})
}

func TestPausesForksAndDeletionsAtEveryStepLoseNothing(t *testing.T) {
	atEveryStep(t, func(w *world, want map[string][]byte, _ func()) error {
		want["a"] = append(noise(4, block), want["a"]...)
		w.pause("a", want["a"])
		for i, parent := range []string{"a", "c"} {
			id := fmt.Sprint(i)
			w.fork(parent, id)
			w.end(parent)
			want[id] = want[parent]
			delete(want, parent)
		}
		return nil
	})
}
