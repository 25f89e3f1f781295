package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/queue"
)

// seed returns the data folder of a berth up that has stored the default template and done nothing
// else. Storing it takes many seconds, so one process of a run does that, and all copy the result.
func seed(t testing.TB) string {
	t.Helper()
	return madeOnce(t, "seed", func(draft string) { startUnseeded(t, draft).Interrupt(t) })
}

// madeOnce returns a folder that the first of a run's processes to ask for it has filled.
func madeOnce(t testing.TB, name string, fill func(draft string)) string {
	t.Helper()
	folder := filepath.Join(queue.Folder(), name+"-"+Driver())
	lock, err := os.Create(folder + ".lock")
	Must(t, err)
	defer lock.Close()
	Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	if _, err := os.Stat(folder); err != nil {
		draft, err := os.MkdirTemp(queue.Folder(), "")
		Must(t, err)
		fill(draft)
		Must(t, os.Rename(draft, folder))
	}
	return folder
}

// startDataUp is startUp with the template data too, which is built once in a run, from PyPI and npm's registry.
func startDataUp(t testing.TB, args ...string) *Up {
	t.Helper()
	built := madeOnce(t, "data", func(draft string) {
		u := startUp(t, draft, "BERTH_PACKAGES_MODE=allowed")
		defer func(usual time.Duration) { Patience = usual }(Patience)
		Patience *= 5
		u.CLI(t, "template", "build", "data")
		u.Interrupt(t)
	})
	data := t.TempDir()
	copySeedKey(t, filepath.Join(data, "keys"))
	Must(t, os.CopyFS(filepath.Join(data, "bucket"), os.DirFS(filepath.Join(built, "bucket"))))
	return startUnseeded(t, data, args...)
}

// copySeedKey puts the key that opens the seed's bucket into a folder of keys.
func copySeedKey(t testing.TB, keys string) {
	t.Helper()
	key, err := os.ReadFile(filepath.Join(seed(t), "keys/master.key"))
	Must(t, err)
	Must(t, os.MkdirAll(keys, 0o700))
	Must(t, os.WriteFile(filepath.Join(keys, "master.key"), key, 0o600))
}

// sow gives a data folder the seed's bucket and master key, unless it or the arguments already have either.
// It copies rather than links, since tests damage objects on purpose.
func sow(t testing.TB, data string, args ...string) {
	t.Helper()
	for _, name := range []string{"bucket", "master"} {
		if slices.ContainsFunc(args, func(arg string) bool {
			return strings.HasPrefix(arg, "--"+name) || strings.HasPrefix(arg, "BERTH_"+strings.ToUpper(name))
		}) {
			return
		}
	}
	for _, path := range []string{"bucket", "keys/master.key"} {
		if _, err := os.Lstat(filepath.Join(data, path)); err == nil {
			return
		}
	}
	copySeedKey(t, filepath.Join(data, "keys"))
	Must(t, os.CopyFS(filepath.Join(data, "bucket"), os.DirFS(filepath.Join(seed(t), "bucket"))))
}
