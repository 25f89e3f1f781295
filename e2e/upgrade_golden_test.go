//go:build upgrade

package e2e

import (
	"bytes"
	"encoding/base64"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

var goldenFile = flag.String("golden", "", "the file that TestWriteGoldenBucket writes")

const (
	// goldenMasterKey is golden.MasterKey.
	goldenMasterKey = "the master key of the golden buckets, which guards nothing"
	// maxGoldenBytes leaves out the large packs and manifests: those of images, bases and machines.
	maxGoldenBytes = 8 << 10
)

// TestWriteGoldenBucket has a berth up store one of everything, and writes its bucket down as text. That berth is the
// release's, if one is named. The unit tests of vmhost/internal/golden expect what it stores.
func TestWriteGoldenBucket(t *testing.T) {
	if *goldenFile == "" {
		t.Fatal("this test needs the name of a file: run make golden")
	}
	UseDriver(t, EmulatedQEMU) // which every release has
	writer := "a build between releases"
	for _, r := range releases(t) {
		r.use(t)
		writer = "the release " + r.commit
	}
	data := t.TempDir()
	Must(t, os.Mkdir(filepath.Join(data, "keys"), 0o700))
	Must(t, os.WriteFile(filepath.Join(data, "keys/master.key"), []byte(goldenMasterKey), 0o600))
	bucket := filepath.Join(data, "bucket")
	settings := []string{"--config", newWorld(t).settings(t, firstIssuer), "BERTH_VMHOST_NAME=golden"}

	first := startUnseeded(t, data, settings...)
	parent := storeGoldenSessions(t, signedInAs(t, first.Site, firstIssuer, outsider))
	storeTemplate(t, first.Site)
	if !isFirstRelease(t) { // which kept no files of a crashed machine
		storeGoldenCrash(t, holding(t, first.Site, first.Token(t, "--tenant", "crashes", "--scope", "admin")))
	}
	holding(t, first.Site, first.Token(t, "--scope", "operator")).CLI(t, "tenant", "set", "default", "quotas.stored=50",
		"defaults.job_timeout=7m")
	first.Interrupt(t)

	// A host that finds no findings scans at once, and then not for an hour. So the fork's handover stays.
	Must(t, os.RemoveAll(filepath.Join(bucket, "collection")))
	second := startUnseeded(t, data, settings...)
	Eventually(t, "the tenant is scanned", func() bool {
		_, err := os.Stat(filepath.Join(bucket, "collection/default/findings"))
		return err == nil
	})
	ann := signedInAs(t, second.Site, firstIssuer, outsider)
	fork := ann.CLI(t, "fork", parent, "--metadata", "role=fork")
	Box{Site: ann, ID: fork}.Want(t, "echo $PLAIN", "plain")
	objects := readGoldenObjects(t, bucket, "awake")
	holding(t, second.Site, second.Token(t, "--scope", "operator")).CLI(t, "tenant", "rm", "gone", "--yes")
	second.Interrupt(t) // under the fork, which leaves a move

	maps.Copy(objects, readGoldenObjects(t, bucket, "."))
	Must(t, os.WriteFile(*goldenFile, goldenText(writer, objects), 0o644))
}

func isFirstRelease(t *testing.T) bool {
	return len(releases(t)) > 0 && releases(t)[0].commit == "fb08b98"
}

// storeGoldenSessions returns the id of a paused session. It also leaves a volume, a snapshot and a deleted session.
func storeGoldenSessions(t *testing.T, ann *Site) string {
	keyedCall{route: "POST /v1/volumes", body: `{"name": "notes", "size_mib": 16, "shared": true}`}.send(t, ann)
	writer := ann.CLI(t, "create", "--volume", "notes:/notes", "--metadata", "role=deleted")
	ann.CLI(t, "exec", writer, "--id", "fill", "-c", "--", "echo kept in a volume | tee /notes/text")
	ann.CLI(t, "rm", writer)

	parent := Box{Site: ann, ID: keyedCall{route: "POST /v1/sessions", body: `{
		"idle_timeout": 0, "ttl": "800000h", "on_crash": "restore", "sudo": false,
		"env": {"PLAIN": "plain"}, "metadata": {"role": "parent"}, "network": {"allow": ["web.berth.test"]},
		"volumes": [{"name": "notes", "path": "/notes", "read_only": true}],
		"secrets": {
			"VARIABLE": "a-variable", "RETIRED": "a-retired-one",
			"KEY": {"value": "a-file", "file": true, "mode": "440"},
			"API": {"value": "a-brokered-one", "host": "api.berth.test", "username": "me"}}}`}.send(t, ann)}
	parent.Result(t, protocol.ProcessRequest{ID: "report", Command: "echo out $VARIABLE; echo err >&2; exit 3"})
	parent.AwaitOutput(t, parent.Begin(t, protocol.ProcessRequest{
		ID: "terminal", Command: "echo on the screen; exec cat", PTY: &protocol.Size{Cols: 40,
			Rows: 5}, Secrets: secretsByName{"OWN": {Value: "of-a-process"}},
	}), "on the screen")
	if !isFirstRelease(t) {
		cell := Code{ID: "sum", Context: "work", Language: protocol.Bash, Cwd: "/tmp", Code: "echo $((6 * 7)); exit 3"}
		parent.Cell(t, cell, protocol.CellFailed)
	}
	setSecret(t, parent, "RETIRED", nil)
	Must(t, ann.Client.RevokeTokens(Bounded(t), parent.ID))
	ann.Pause(t, parent.ID)
	keyedCall{route: "POST /v1/sessions/" + parent.ID + "/snapshots", body: `{"name": "ready"}`}.send(t, ann)
	return parent.ID
}

// storeGoldenCrash leaves a crashed session with a volume, whose files are newer than its checkpoint, and the
// snapshot that was kept of an earlier crash.
func storeGoldenCrash(t *testing.T, s *Site) {
	Must(t, Failure(s.Client.CreateVolume(Bounded(t), protocol.VolumeRequest{Name: "work", SizeMiB: 16})))
	b := Box{Site: s, ID: s.CLI(t, "create", "--volume", "work:/work", "--metadata", "role=crashed",
		"--checkpoint-interval", "0", "--on-incompatible", "wait")}
	crash := func() {
		Must(t, b.Put(t, "/work/text", "newer"))
		crashFromWithin(t, b, panicLinux)
		s.AwaitState(t, b.ID, protocol.StateCrashed)
	}
	s.Pause(t, b.ID)
	crash()
	Must(t, Failure(s.Client.ResumeSessionFrom(Bounded(t), b.ID, protocol.FromCheckpoint)))
	crash()
}

func readGoldenObjects(t *testing.T, bucket, folder string) map[string][]byte {
	objects := map[string][]byte{}
	Must(t, fs.WalkDir(os.DirFS(bucket), folder, func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(key, ".") {
			return err
		}
		content, err := os.ReadFile(filepath.Join(bucket, key))
		if len(content) <= maxGoldenBytes {
			objects[key] = content
		}
		return err
	}))
	return objects
}

// goldenText is the format that the package golden reads.
func goldenText(writer string, objects map[string][]byte) []byte {
	var text bytes.Buffer
	fmt.Fprintf(&text, "# The bucket of %s, written by `make golden`. Do not edit it.\n", writer)
	fmt.Fprintf(&text, "# TestWriteGoldenBucket in e2e says what was stored. Objects of over %d bytes are left out.\n",
		maxGoldenBytes)
	unprintable := func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) }
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		switch content := objects[key]; {
		case len(content) == 0:
			fmt.Fprintln(&text, key, "empty")
		case bytes.ContainsFunc(content, unprintable):
			fmt.Fprintln(&text, key, "base64", base64.StdEncoding.EncodeToString(content))
		default:
			fmt.Fprintln(&text, key, "text", string(content))
		}
	}
	return text.Bytes()
}
