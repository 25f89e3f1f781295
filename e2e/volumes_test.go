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

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func mountingVolumes(mounts ...protocol.Mount) protocol.CreateRequest {
	return protocol.CreateRequest{Volumes: mounts}
}

func TestVolumes(t *testing.T) {
	s := sharedUp(t).site
	folder := t.TempDir()
	must(t, os.Mkdir(filepath.Join(folder, "inner"), 0o755))
	must(t, os.WriteFile(filepath.Join(folder, "inner", "text"), []byte("from the tar\n"), 0o644))
	s.cli(t, "volume", "create", "dataset", "--size", "32M", "--from", folder, "--shared")
	s.cli(t, "volume", "create", "scratch", "--size", "16M")
	t.Cleanup(func() { s.cli(t, "volume", "rm", "scratch") })
	dataset := protocol.Mount{Name: "dataset", Path: "/data", ReadOnly: true}
	first := s.newBox(t, mountingVolumes(dataset))

	t.Run("RootCannotChangeOneThatIsReadOnly", func(t *testing.T) {
		first.prints(t, protocol.ProcessRequest{User: "root", Command: `cat /data/inner/text; device=$(findmnt -no SOURCE /data); echo $device
blockdev --setrw $device; mount -o remount,rw /data
echo changed > /data/inner/text || echo refused
dd if=/dev/zero of=$device bs=4k count=1 oflag=direct || echo refused`}, "from the tar\n/dev/vdc\nrefused\nrefused")
	})

	t.Run("AWritableOneIsHeldAndOutlivesItsSession", func(t *testing.T) {
		scratch := protocol.Mount{Name: "scratch", Path: "/workspace/deep/scratch"}
		writer := s.newBox(t, mountingVolumes(scratch, dataset))
		writer.want(t, "cp /data/inner/text deep/scratch/ && touch deep/beside && ls deep/scratch", "text")
		for route, body := range map[string]string{"/fork": "{}", "/snapshots": `{"name": "with-a-volume"}`} {
			response := writer.open(t, http.MethodPost, route, strings.NewReader(body))
			if answer := readWhole(t, response.Body, nil); !strings.Contains(answer, string(protocol.ErrVolumeInUse)) {
				t.Errorf("%s answered %s: %s", route, response.Status, answer)
			}
		}

		s.pause(t, writer.id)
		wantCode(t, failure(s.client.CreateSession(bounded(t), mountingVolumes(scratch))), protocol.ErrVolumeInUse, writer.id)
		wantCode(t, s.client.DeleteVolume(bounded(t), "scratch"), protocol.ErrVolumeInUse, writer.id)
		if table := s.cli(t, "volume", "ls"); !strings.Contains(table, writer.id) {
			t.Errorf("the list does not name the holder:\n%s", table)
		}

		// Nothing syncs or unmounts, and a writer is busy to the end.
		writer.want(t, `cd deep/scratch; echo after the wake >> text; mkdir busy
while :; do : > busy/$((RANDOM % 200)); done > /dev/null 2>&1 &`, "")
		must(t, s.client.DeleteSession(bounded(t), writer.id))
		scratch.ReadOnly = true
		sealed := mountingVolumes(scratch)
		sealed.ReadOnlyRoot = true
		s.newBox(t, sealed).want(t, "cat deep/scratch/text && ls -l deep/scratch/busy > /dev/null", "from the tar\nafter the wake")
	})

	t.Run("OthersOnlyReadWhatIsShared", func(t *testing.T) {
		other := s.clientFor(t, s.token(t, "--sub", "other", "--scope", "sessions"))
		if seen, err := other.Volumes(bounded(t)); err != nil || len(seen) != 1 || seen[0].Name != "dataset" {
			t.Errorf("another user lists %+v, %v", seen, err)
		}
		for mount, code := range map[protocol.Mount]protocol.Code{
			{Name: "scratch", Path: "/data", ReadOnly: true}: protocol.ErrVolumeNotFound,
			{Name: "dataset", Path: "/data"}:                 protocol.ErrForbidden,
			{Name: "dataset", Path: "/etc", ReadOnly: true}:  protocol.ErrInvalidRequest,
		} {
			wantCode(t, failure(other.CreateSession(bounded(t), mountingVolumes(mount))), code, mount.Name)
		}
		attached := s.clientFor(t, s.token(t, "--scope", "attach", "--session", first.id))
		wantCode(t, failure(attached.Volumes(bounded(t))), protocol.ErrForbidden, "scope")
	})

	t.Run("AReaderKeepsWhatItFirstSaw", func(t *testing.T) {
		s.pause(t, first.id)
		s.cli(t, "volume", "rm", "dataset")
		first.prints(t, protocol.ProcessRequest{User: "root", Command: "echo 3 > /proc/sys/vm/drop_caches; cat /data/inner/text"}, "from the tar")
	})

	t.Run("AnArchiveThatDoesNotFitLeavesNothing", func(t *testing.T) {
		const size = protocol.MinVolumeMiB << 20
		var archive bytes.Buffer
		files := tar.NewWriter(&archive)
		must(t, files.WriteHeader(&tar.Header{Name: "large", Mode: 0o644, Size: size}))
		must(t, failure(files.Write(make([]byte, size))))
		must(t, files.Close())
		request := protocol.VolumeRequest{Name: "small", SizeMiB: protocol.MinVolumeMiB}
		wantCode(t, failure(s.client.CreateVolumeFromArchive(bounded(t), request, &archive)), protocol.ErrDiskFull, "larger size")
		wantCode(t, s.client.DeleteVolume(bounded(t), "small"), protocol.ErrVolumeNotFound, "small")
		list, err := s.client.ListSessions(bounded(t), client.ListOptions{})
		must(t, err)
		if slices.ContainsFunc(list.Sessions, func(s protocol.Session) bool { return s.Metadata["filling_volume"] != "" }) {
			t.Errorf("a session that filled a volume is left among %+v", list.Sessions)
		}
	})
}
