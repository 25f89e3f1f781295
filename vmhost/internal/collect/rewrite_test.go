//go:build linux

package collect

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// thin leaves session "a" paused, using 4 blocks of a pack of 24, and returns its content.
func (w *world) thin() []byte {
	content := noise(1, 24*block)
	w.pause("a", content)
	w.pause("a", content[:4*block])
	return content[:4*block]
}

func TestMostlyDeadPackIsRewritten(t *testing.T) {
	w, named := newWorld(t), tenantPrefix(tenant)+"snapshots/n/"
	content := w.thin()
	w.set(named, fields{"machine": w.machine(session("a")).Ref()})
	w.set(session("a"), fields{"revision": 7, "future": fields{"large": int64(1<<62 + 1)}})
	w.scans(4)
	for _, prefix := range []string{session("a"), named} {
		w.wantContent(prefix, content)
		if w.machine(prefix).Bytes() > 5*block {
			t.Errorf("%s still needs %d bytes", prefix, w.machine(prefix).Bytes())
		}
	}
	w.wantOnly(w.machine(session("a")), w.machine(named))
	record, _, err := w.bucket.Get(t.Context(), session("a")+"record")
	must(t, err)
	for _, want := range []string{`"revision":8`, `"shared":true`, `"future":{"large":4611686018427387905}`} {
		if !bytes.Contains(record, []byte(want)) {
			t.Errorf("the record lacks %s: %s", want, record)
		}
	}
}

func TestPackIsLeftUnlessRewritingFreesIt(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"forks share it": func(w *world) {
			w.fork("a", "b")
			w.fork("a", "c")
		},
		"its session is awake": func(w *world) { w.wake("a") },
		"a fork is awake": func(w *world) {
			w.fork("a", "b")
			w.wake("b")
		},
		"it holds output": func(w *world) { w.set(session("a"), fields{"output": w.machine(session("a")).Ref()}) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.thin()
			arrange(w)
			before := w.stored()
			w.scans(3)
			if !slices.Equal(before, w.stored()) {
				t.Errorf("the bucket had %v, and has %v", before, w.stored())
			}
		})
	}
}

func TestRewriteGivesWayToAWake(t *testing.T) {
	w := newWorld(t)
	content := w.thin()
	before := w.machine(session("a"))
	w.hooks.before = func(verb, key string) error {
		if verb == "swap" && strings.HasSuffix(key, "/record") {
			w.wake("a")
		}
		return nil
	}
	w.scans(1)
	if record, _ := w.read(session("a")); record["owner"] != "host" || record["machine"] != string(before.Ref()) {
		t.Fatalf("the record is %v", record)
	}
	w.hooks.before = nil
	w.pause("a", content)
	w.scans(2)
	w.wantContent(session("a"), content)
	w.wantOnly(w.machine(session("a")))
}
