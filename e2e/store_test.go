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

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// storeReveals reports whether an object holds the marker, as it is or in a zstd frame at any offset.
func storeReveals(decoder *zstd.Decoder, object []byte, marker string) bool {
	const zstdMagic = "\x28\xb5\x2f\xfd"
	for rest, found := object, true; found; _, rest, found = bytes.Cut(rest, []byte(zstdMagic)) {
		plain, _ := decoder.DecodeAll(append([]byte(zstdMagic), rest...), nil)
		if bytes.Contains(plain, []byte(marker)) {
			return true
		}
	}
	return bytes.Contains(object, []byte(marker))
}

// wantStoreToHide searches the whole folder bucket of a berth that has stopped.
func wantStoreToHide(t *testing.T, data, marker string) {
	t.Helper()
	decoder, err := zstd.NewReader(nil)
	Must(t, err)
	defer decoder.Close()
	encoder, err := zstd.NewWriter(nil)
	Must(t, err)
	packed := encoder.EncodeAll([]byte(strings.Repeat(marker[:13], 500)+marker), []byte("header"))
	if !storeReveals(decoder, packed, marker) {
		t.Fatal("the search misses a marker that is only compressed")
	}
	Must(t, filepath.WalkDir(filepath.Join(data, "bucket"), func(path string, entry fs.DirEntry, err error) error {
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
		Must(t, os.MkdirAll(filepath.Join(draft, name), 0o700))
		Must(t, syscall.Mkfifo(filepath.Join(draft, name, "record"), 0o600))
	}
	Must(t, os.Rename(draft, folder))
	Eventually(t, "a scan is reading records", func() bool {
		pipe, err := os.OpenFile(filepath.Join(folder, "signal/record"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil && pipe.Close() == nil
	})
	return func() { Must(t, os.RemoveAll(folder)) }
}

func TestStoreIsCollectedBesidePausesAndOutlastsAKillAndANewKey(t *testing.T) {
	data, marker := t.TempDir(), rand.Text()
	settings := []string{"BERTH_COLLECTION_GRACE=2s", "BERTH_OUTPUT_RETENTION=1s"}
	u := startUp(t, data, settings...)
	manifests := func(b Box) int { return len(u.StoredFiles(t, b.ID, "machine/manifests/*")) }
	// change adds a file and replaces another, so that each pause both shares packs and leaves some dead.
	change := func(b Box) (sums string) {
		t.Helper()
		result := b.Result(t, protocol.ProcessRequest{
			Command: "head -c 512K /dev/urandom > $(mktemp -p . kept.XXXX); head -c 2M /dev/urandom > replaced; " +
				"sync; cksum *",
		})
		WantEnding(t, result, protocol.StatusExited, 0)
		b.Pause(t, b.ID)
		return strings.TrimSpace(result.Stdout)
	}

	parent := u.NewBox(t, protocol.CreateRequest{})
	parent.Want(t, "yes "+marker+" | head -n 5000 > marked; sort -u marked", marker)
	change(parent)
	forked, err := u.Client.Fork(Bounded(t), parent.ID, protocol.ForkRequest{Paused: true})
	Must(t, err)
	fork := Box{Site: u.Site, ID: forked.ID}
	// From here on the sessions delete nothing themselves, and scans go on beside their pauses.
	change(parent)
	forkSums := change(fork)
	u.Await(t, "collected what nothing uses")

	// The kill comes in mid-scan, after a pause that the scan has missed, and while the fork is awake.
	fork.Want(t, "cksum *", forkSums)
	unstall := stallScan(t, data)
	parentSums := change(parent)
	u.Kill()
	unstall()
	wantStoreToHide(t, data, marker)

	keyFile, fresh := filepath.Join(data, "keys", "master.key"), rand.Text()+rand.Text()+"\r\n"
	old, err := os.ReadFile(keyFile)
	Must(t, err)
	Must(t, os.WriteFile(keyFile, append([]byte("\ufeff"+fresh+"\r\n"), old...), 0o600))
	if said := u.CLI(t, "rekey"); !strings.Contains(said, "2 of 2 keys") {
		t.Errorf("berth rekey said %q", said)
	}
	Must(t, os.WriteFile(keyFile, []byte(fresh), 0o600))
	u = startUp(t, data, settings...)
	parent.Site, fork.Site = u.Site, u.Site

	u.AwaitState(t, fork.ID, protocol.StateCrashed)
	Eventually(t, "each session has one manifest of its machine, and the fork one of its newest files", func() bool {
		return manifests(parent) == 1 && manifests(fork) == 2
	})
	parent.Want(t, "cksum *", parentSums)
	Must(t, Failure(u.Client.ResumeSession(Bounded(t), fork.ID)))

	// A fork of the fork outlives both, and all that only they used.
	forked, err = u.Client.Fork(Bounded(t), fork.ID, protocol.ForkRequest{Paused: true})
	Must(t, err)
	Must(t, u.Client.DeleteSession(Bounded(t), parent.ID))
	Must(t, u.Client.DeleteSession(Bounded(t), fork.ID))
	// The manifest that it was made from goes too, if collection rewrites its packs.
	Eventually(t, "their manifests are collected", func() bool {
		return manifests(parent) == 0 && manifests(fork) <= 1
	})
	Box{Site: u.Site, ID: forked.ID}.Want(t, "cksum *", forkSums)

	Must(t, u.Client.DeleteSession(Bounded(t), forked.ID))
	Eventually(t, "nothing is left of any but its record", func() bool {
		return len(u.StoredFiles(t, "*", "*/*/*")) == 0
	})
	if strings.Contains(u.Log.String(), "is damaged") {
		t.Error("collection took something for damaged")
	}
}
