package e2e

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func storedBytes(t testing.TB, u *Up, id string) (total int64) {
	for _, file := range u.StoredFiles(t, id, "machine/*/*") {
		if info, err := os.Stat(file); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestFaultsInASnapshot(t *testing.T) {
	u := sharedUp(t)
	id := u.Create(t, NoCheckpoints())
	sh, resume := u.OpenShell(t, id, "main"), "POST /v1/sessions/"+id+"/resume"
	const noise = 16 << 20
	sum := sh.Run("KEPT=yes; head -c 16M /dev/urandom > noise; cksum noise")
	u.Pause(t, id)
	whole := u.StoredFiles(t, id, "*/*/*")

	pack := u.StoredFiles(t, id, "machine/packs/*")[0]
	good, err := os.ReadFile(pack)
	Must(t, err)
	flipped := slices.Clone(good)
	flipped[len(flipped)/2] ^= 1
	Must(t, os.WriteFile(pack, flipped, 0o600))
	u.Ask(t, u.Admin, resume, "").WantProblem(t, protocol.ErrSnapshotDamaged, filepath.Base(pack), "integrity")
	if left := u.StoredFiles(t, id, "*/*/*"); !slices.Equal(left, whole) {
		t.Fatalf("of %v, a refusal left %v", whole, left)
	}
	Must(t, os.Remove(pack))
	u.Ask(t, u.Admin, resume, "").WantProblem(t, protocol.ErrSnapshotDamaged, filepath.Base(pack), "missing")
	if got := u.Session(t, id); got.State != protocol.StatePaused {
		t.Fatalf("after a refusal the session is %s", got.State)
	}
	WantMachines(t, 0, u.Daemon)
	Must(t, os.WriteFile(pack, good, 0o600))
	sh.Want("echo $KEPT; cksum noise", "yes\n"+sum)

	// A later pause adds only what has changed, and deletes what nothing uses.
	if added := u.Pause(t, id).StoredBytes; added >= noise {
		t.Errorf("a pause after no writing added %d bytes", added)
	}
	undeleted := storedBytes(t, u, id)
	for range 3 {
		sum = sh.Run("head -c 16M /dev/urandom | dd of=noise conv=notrunc,fsync bs=1M status=none; cksum noise")
		undeleted += u.Pause(t, id).StoredBytes
	}
	Eventually(t, "old packs and manifests are deleted", func() bool {
		// A pack that is partly in use stays.
		return len(u.StoredFiles(t, id, "*/manifests/*")) == 2 && storedBytes(t, u, id) < undeleted-noise
	})
	sh.Want("cksum noise", sum)
}

func TestFaultsTakeObjectsFromTheBucket(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		data := t.TempDir()
		u := startUp(t, data)
		b := u.LastingBox(t, NoCheckpoints())
		const check = "echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null 2>&1; cksum noise"
		sum := strings.TrimSpace(b.Result(t, Job{Command: "head -c 4M /dev/urandom > noise; sync; " + check}).Stdout)

		stage(t, "a pause stores again what a missing pack held", func(t *testing.T) {
			for range 2 {
				u.Pause(t, b.ID)
				b.Want(t, check, sum)
				Must(t, os.Remove(largestFile(t, u.StoredFiles(t, b.ID, "machine/packs/*"))))
			}
			u.Pause(t, b.ID)
		})
		u.Interrupt(t)

		const name = "keys/tenants/default"
		key, aside := filepath.Join(data, "bucket", name), filepath.Join(data, "aside")
		Must(t, os.Rename(key, aside))
		u = startUp(t, data)
		b.Site = u.Site
		stage(t, "a missing key is named, and never replaced", func(t *testing.T) {
			for _, route := range []string{"POST /v1/sessions/" + b.ID + "/resume", "POST /v1/sessions"} {
				u.Ask(t, u.Admin, route, "").WantProblem(t, protocol.ErrSnapshotDamaged, name)
			}
			if _, err := os.Stat(key); err == nil {
				t.Fatal("the bucket has a new key")
			}
		})
		Must(t, os.Rename(aside, key))
		b.Want(t, check, sum)
	})
}

func largestFile(t *testing.T, paths []string) string {
	size := func(path string) int64 {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return 0 // a pause has just superseded it
		}
		Must(t, err)
		return info.Size()
	}
	return slices.MaxFunc(paths, func(a, b string) int { return cmp.Compare(size(a), size(b)) })
}
