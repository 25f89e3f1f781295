package e2e

import (
	"archive/tar"
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func mountingVolumes(mounts ...protocol.Mount) protocol.CreateRequest {
	return protocol.CreateRequest{Volumes: mounts}
}

func TestVolumes(t *testing.T) {
	s := sharedUp(t).Site
	folder := t.TempDir()
	Must(t, os.Mkdir(filepath.Join(folder, "inner"), 0o755))
	Must(t, os.WriteFile(filepath.Join(folder, "inner", "text"), []byte("from the tar\n"), 0o644))
	s.CLI(t, "volume", "create", "dataset", "--size", "32M", "--from", folder, "--shared")
	s.CLI(t, "volume", "create", "scratch", "--size", "16M")
	t.Cleanup(func() { s.CLI(t, "volume", "rm", "scratch") })
	dataset := protocol.Mount{Name: "dataset", Path: "/data", ReadOnly: true}
	first := s.NewBox(t, mountingVolumes(dataset))

	t.Run("RootCannotChangeOneThatIsReadOnly", func(t *testing.T) {
		attempt := func(command string) {
			t.Helper()
			first.Prints(t, Job{User: "root", Command: command + " || echo refused"}, "refused")
		}
		if s.Session(t, first.ID).Isolation == protocol.IsolationMicroVM {
			first.Want(t, "findmnt -no SOURCE /data; sudo blockdev --setrw /dev/vdc", "/dev/vdc")
			attempt("dd if=/dev/zero of=/dev/vdc bs=4k count=1 oflag=direct")
		}
		const change = "echo changed > /data/inner/text"
		attempt(change)
		attempt(mountCommand("", "/data", "", unix.MS_REMOUNT, "") + change)
		attempt(mountCommand("", "/data", "", unix.MS_REMOUNT|unix.MS_BIND, "") + change)
		first.Want(t, "cat /data/inner/text", "from the tar")
	})

	t.Run("AWritableOneIsHeldAndOutlivesItsSession", func(t *testing.T) {
		scratch := protocol.Mount{Name: "scratch", Path: "/workspace/deep/scratch"}
		writer := s.NewBox(t, mountingVolumes(scratch, dataset))
		writer.Want(t, "cp /data/inner/text deep/scratch/ && touch deep/beside && ls deep/scratch", "text")
		for route, body := range map[string]string{"/fork": "{}", "/snapshots": `{"name": "with-a-volume"}`} {
			response := writer.Open(t, http.MethodPost, route, strings.NewReader(body))
			if answer := ReadWhole(t, response.Body, nil); !strings.Contains(answer, string(protocol.ErrVolumeInUse)) {
				t.Errorf("%s answered %s: %s", route, response.Status, answer)
			}
		}

		s.Pause(t, writer.ID)
		WantCode(t, Failure(s.Client.CreateSession(Bounded(t), mountingVolumes(scratch))), protocol.ErrVolumeInUse,
			writer.ID)
		WantCode(t, s.Client.DeleteVolume(Bounded(t), "scratch"), protocol.ErrVolumeInUse, writer.ID)
		if table := s.CLI(t, "volume", "ls"); !strings.Contains(table, writer.ID) {
			t.Errorf("the list does not name the holder:\n%s", table)
		}

		// Nothing syncs or unmounts, and a writer is busy to the end.
		writer.Want(t, `cd deep/scratch; echo after the wake >> text; mkdir busy
while :; do : > busy/$((RANDOM % 200)); done > /dev/null 2>&1 &`, "")
		Must(t, s.Client.DeleteSession(Bounded(t), writer.ID))
		scratch.ReadOnly = true
		sealed := mountingVolumes(scratch)
		sealed.ReadOnlyRoot = true
		s.NewBox(t, sealed).Want(t, "cat deep/scratch/text && ls -l deep/scratch/busy > /dev/null",
			"from the tar\nafter the wake")
	})

	t.Run("OthersOnlyReadWhatIsShared", func(t *testing.T) {
		other := s.ClientFor(t, s.Token(t, "--sub", "other", "--scope", "sessions"))
		if seen, err := other.Volumes(Bounded(t)); err != nil || len(seen) != 1 || seen[0].Name != "dataset" {
			t.Errorf("another user lists %+v, %v", seen, err)
		}
		for mount, code := range map[protocol.Mount]protocol.Code{
			{Name: "scratch", Path: "/data", ReadOnly: true}: protocol.ErrVolumeNotFound,
			{Name: "dataset", Path: "/data"}:                 protocol.ErrForbidden,
			{Name: "dataset", Path: "/etc", ReadOnly: true}:  protocol.ErrInvalidRequest,
		} {
			WantCode(t, Failure(other.CreateSession(Bounded(t), mountingVolumes(mount))), code, mount.Name)
		}
		attached := s.ClientFor(t, s.Token(t, "--scope", "attach", "--session", first.ID))
		WantCode(t, Failure(attached.Volumes(Bounded(t))), protocol.ErrForbidden, "scope")
	})

	t.Run("AReaderKeepsWhatItFirstSaw", func(t *testing.T) {
		s.Pause(t, first.ID)
		s.CLI(t, "volume", "rm", "dataset")
		first.Prints(t, protocol.ProcessRequest{
			User: "root", Command: "echo 3 > /proc/sys/vm/drop_caches; cat /data/inner/text",
		}, "from the tar")
	})

	t.Run("AnArchiveThatDoesNotFitLeavesNothing", func(t *testing.T) {
		const size = protocol.MinVolumeMiB << 20
		var archive bytes.Buffer
		files := tar.NewWriter(&archive)
		Must(t, files.WriteHeader(&tar.Header{Name: "large", Mode: 0o644, Size: size}))
		Must(t, Failure(files.Write(make([]byte, size))))
		Must(t, files.Close())
		request := protocol.VolumeRequest{Name: "small", SizeMiB: protocol.MinVolumeMiB}
		WantCode(t, Failure(s.Client.CreateVolumeFromArchive(Bounded(t), request, &archive)), protocol.ErrDiskFull,
			"larger size")
		WantCode(t, s.Client.DeleteVolume(Bounded(t), "small"), protocol.ErrVolumeNotFound, "small")
		list, err := s.Client.ListSessions(Bounded(t), client.ListOptions{})
		Must(t, err)
		if slices.ContainsFunc(list.Sessions, func(s protocol.Session) bool {
			return s.Metadata["filling_volume"] != ""
		}) {
			t.Errorf("a session that filled a volume is left among %+v", list.Sessions)
		}
	})
}
