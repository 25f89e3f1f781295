package e2e

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/berth-sh/berth/protocol"
)

// storeReveals reports whether an object holds the marker, as it is or in a zstd frame at any offset.
func storeReveals(decoder *zstd.Decoder, object []byte, marker string) bool {
	const zstdMagic = "\x28\xb5\x2f\xfd"
	for rest, found := object, true; found; _, rest, found = bytes.Cut(rest, []byte(zstdMagic)) {
		if plain, _ := decoder.DecodeAll(append([]byte(zstdMagic), rest...), nil); bytes.Contains(plain, []byte(marker)) {
			return true
		}
	}
	return bytes.Contains(object, []byte(marker))
}

// wantStoreToHide searches the whole folder bucket of a berth that has stopped.
func wantStoreToHide(t *testing.T, data, marker string) {
	t.Helper()
	decoder, err := zstd.NewReader(nil)
	must(t, err)
	defer decoder.Close()
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	if packed := encoder.EncodeAll([]byte(strings.Repeat(marker[:13], 500)+marker), []byte("header")); !storeReveals(decoder, packed, marker) {
		t.Fatal("the search misses a marker that is only compressed")
	}
	must(t, filepath.WalkDir(filepath.Join(data, "bucket"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		object, err := os.ReadFile(path)
		if storeReveals(decoder, object, marker) {
			t.Errorf("%s reveals what the guest wrote", path)
		}
		return err
	}))
}

// stallScan returns once collection is in the middle of a scan, which it cannot finish. It is
// given two named pipes for records: one shows that it has come, and the other is never opened.
func stallScan(t *testing.T, data string) (remove func()) {
	t.Helper()
	draft, folder := filepath.Join(data, "stall"), filepath.Join(data, "bucket/tenants/default/stall")
	for _, name := range []string{"signal", "trap"} {
		must(t, os.MkdirAll(filepath.Join(draft, name), 0o700))
		must(t, syscall.Mkfifo(filepath.Join(draft, name, "record"), 0o600))
	}
	must(t, os.Rename(draft, folder))
	eventually(t, "a scan is reading records", func() bool {
		pipe, err := os.OpenFile(filepath.Join(folder, "signal/record"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil && pipe.Close() == nil
	})
	return func() { must(t, os.RemoveAll(folder)) }
}

func TestStoreIsCollectedBesidePausesAndOutlastsAKillAndANewKey(t *testing.T) {
	data, marker := t.TempDir(), rand.Text()
	settings := []string{"BERTH_COLLECTION_GRACE=2s", "BERTH_OUTPUT_RETENTION=1s"}
	u := startUp(t, data, settings...)
	manifests := func(b box) int { return len(u.storedFiles(t, b.id, "machine/manifests/*")) }
	// change adds a file and replaces another, so that each pause both shares packs and leaves some dead.
	change := func(b box) (sums string) {
		t.Helper()
		result := b.result(t, protocol.ProcessRequest{Command: "head -c 512K /dev/urandom > $(mktemp -p . kept.XXXX); head -c 2M /dev/urandom > replaced; sync; cksum *"})
		wantEnding(t, result, protocol.StatusExited, 0)
		b.pause(t, b.id)
		return strings.TrimSpace(result.Stdout)
	}

	parent := u.newBox(t, protocol.CreateRequest{})
	parent.want(t, "yes "+marker+" | head -n 5000 > marked; sort -u marked", marker)
	change(parent)
	forked, err := u.client.Fork(bounded(t), parent.id, protocol.ForkRequest{Paused: true})
	must(t, err)
	fork := box{u.site, forked.ID}
	// From here on the sessions delete nothing themselves, and scans go on beside their pauses.
	change(parent)
	forkSums := change(fork)
	u.await(t, "collected what nothing uses")

	// The kill comes in mid-scan, after a pause that the scan has missed, and while the fork is awake.
	fork.want(t, "cksum *", forkSums)
	unstall := stallScan(t, data)
	parentSums := change(parent)
	u.kill()
	unstall()
	wantStoreToHide(t, data, marker)

	keyFile, fresh := filepath.Join(data, "keys", "master.key"), rand.Text()+rand.Text()+"\r\n"
	old, err := os.ReadFile(keyFile)
	must(t, err)
	must(t, os.WriteFile(keyFile, append([]byte("\ufeff"+fresh+"\r\n"), old...), 0o600))
	if said := u.cli(t, "rekey"); !strings.Contains(said, "2 of 2 keys") {
		t.Errorf("berth rekey said %q", said)
	}
	must(t, os.WriteFile(keyFile, []byte(fresh), 0o600))
	u = startUp(t, data, settings...)
	parent.site, fork.site = u.site, u.site

	u.awaitState(t, fork.id, protocol.StateCrashed)
	eventually(t, "each session has one manifest of its machine", func() bool { return manifests(parent) == 1 && manifests(fork) == 1 })
	parent.want(t, "cksum *", parentSums)
	must(t, failure(u.client.ResumeSession(bounded(t), fork.id)))

	// A fork of the fork outlives both, and all that only they used.
	forked, err = u.client.Fork(bounded(t), fork.id, protocol.ForkRequest{Paused: true})
	must(t, err)
	must(t, u.client.DeleteSession(bounded(t), parent.id))
	must(t, u.client.DeleteSession(bounded(t), fork.id))
	// The manifest that it was made from goes too, if collection rewrites its packs.
	eventually(t, "their manifests are collected", func() bool { return manifests(parent) == 0 && manifests(fork) <= 1 })
	box{u.site, forked.ID}.want(t, "cksum *", forkSums)

	must(t, u.client.DeleteSession(bounded(t), forked.ID))
	eventually(t, "nothing is left of any but its record", func() bool { return len(u.storedFiles(t, "*", "*/*/*")) == 0 })
	if strings.Contains(u.log.String(), "is damaged") {
		t.Error("collection took something for damaged")
	}
}
