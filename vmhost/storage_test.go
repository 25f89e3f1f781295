//go:build linux

package vmhost

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	testMaster   = "a master key for the storage tests"
	testSettings = `{"version":1,"name":"acme"}`
	// untaggedSharedKey is keys/shared as the first release seals it with testMaster.
	untaggedSharedKey = "BERTH\x00\x00\x01" +
		"\xb4\x22\x86\x8a\x5d\x53\x3e\x5e\x68\x14\x84\x1f\xa3\x02\xcb" +
		"\x83\x47\x5d\xac\xaf\xb1\xb1\x7f\x7a\xcd\x3f\x05\xfb\x22\xcb" +
		"\x76\x42\x95\x05\x47\xe4\xdc\x50\xd1\xce\x60\xec\x61\x00\x7c" +
		"\x75\xde\xf2\x96\x1e\x71\x5b\x3b\x8f\x3a\x11\xc3\x03\xd6\x9e"
)

// dataFolder is a data folder with a folder bucket.
type dataFolder struct {
	t    *testing.T
	path string
}

func (d dataFolder) write(name, content string) {
	d.t.Helper()
	path := filepath.Join(d.path, name)
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600))
	if err != nil {
		d.t.Fatal(err)
	}
}

// putOldBucket is what restoring a backup does, and all that someone who can edit the bucket can do.
func (d dataFolder) putOldBucket() {
	d.write("bucket/keys/shared", untaggedSharedKey)
	d.write("bucket/settings/acme", testSettings)
}

// start opens the storage as a vmhost does, and reads a record.
func (d dataFolder) start(alone bool) error {
	home, err := openHome(d.path)
	if err != nil {
		return err
	}
	defer home.close()
	env := Environment{Data: d.path, MasterKey: []byte(testMaster), Alone: alone, Log: slog.New(slog.DiscardHandler)}
	b, _, err := openStorage(d.t.Context(), Config{}, env)
	if err != nil {
		return err
	}
	data, _, err := b.Get(d.t.Context(), "settings/acme")
	if err == nil && string(data) != testSettings {
		d.t.Errorf("the record became %s", data)
	}
	return err
}

func (d dataFolder) wantStart(alone bool, want error) {
	d.t.Helper()
	if err := d.start(alone); !errors.Is(err, want) {
		d.t.Fatalf("the start gave %v, want %v", err, want)
	}
}

func (d dataFolder) migrate() {
	d.t.Helper()
	done, err := Migrate(d.t.Context(), Config{}, d.path, []byte(testMaster), false)
	if err != nil || done.Tagged != 1 {
		d.t.Fatalf("the migration gave %+v, %v", done, err)
	}
}

func firstReleaseFolder(t *testing.T) dataFolder {
	d := dataFolder{t, t.TempDir()}
	d.write("vmhost/runs", "berth-runs-1:boot:1:2\nh_earlier\n")
	d.putOldBucket()
	return d
}

func TestALoneHostMigratesItsOwnFolderOnce(t *testing.T) {
	d := firstReleaseFolder(t)
	d.wantStart(true, nil)

	d.write("bucket/settings/acme", testSettings)
	d.wantStart(true, protocol.ErrSnapshotDamaged)
	d.putOldBucket()
	d.wantStart(true, errUntagged)

	d.migrate()
	d.wantStart(true, nil)
}

func TestAClusterWaitsForTheCommand(t *testing.T) {
	d := firstReleaseFolder(t)
	d.wantStart(false, errUntagged)
	d.migrate()
	d.wantStart(false, nil)
}

func TestTheCommandUsesUpAFoldersUnaskedMigration(t *testing.T) {
	d := firstReleaseFolder(t)
	d.migrate()
	d.putOldBucket()
	d.wantStart(true, errUntagged)
}

func TestRepeatingTheCommandVouchesForNothingUnlessForced(t *testing.T) {
	d := firstReleaseFolder(t)
	d.migrate()
	done, err := Migrate(t.Context(), Config{}, d.path, []byte(testMaster), false)
	if err != nil || done.Tagged != 0 || done.Records != 1 {
		t.Errorf("a repeat gave %+v, %v", done, err)
	}
	d.write("bucket/settings/acme", testSettings)
	_, err = Migrate(t.Context(), Config{}, d.path, []byte(testMaster), false)
	if err == nil || !strings.Contains(err.Error(), "settings/acme") {
		t.Errorf("a repeat with a planted record gave %v", err)
	}
	d.wantStart(true, protocol.ErrSnapshotDamaged)
	if _, err := Migrate(t.Context(), Config{}, d.path, []byte(testMaster), true); err != nil {
		t.Fatal(err)
	}
	d.wantStart(true, nil)
}

func TestAMissingSharedKeyIsNotReplaced(t *testing.T) {
	d := dataFolder{t, t.TempDir()}
	d.write("bucket/keys/tenants/acme", "sealed")
	if err := d.start(true); err == nil || !strings.Contains(err.Error(), "keys/shared is missing") {
		t.Errorf("the start gave %v", err)
	}
}

func TestANewFolderNeverMigratesUnasked(t *testing.T) {
	d := dataFolder{t, t.TempDir()}
	d.putOldBucket()
	d.wantStart(true, errUntagged)
	d.wantStart(true, errUntagged)
}

func TestMarkingABucketAsTaggedTakesTheMasterKey(t *testing.T) {
	d := firstReleaseFolder(t)
	d.write("bucket/keys/shared", strings.Replace(untaggedSharedKey, "BERTH\x00\x00\x01", "BERTH\x00\x00\x02", 1))
	if err := d.start(true); err == nil || !strings.Contains(err.Error(), "master key") {
		t.Errorf("the start gave %v", err)
	}
}

func TestRekeyingKeepsABucketTaggedOrNot(t *testing.T) {
	for _, migrated := range []bool{false, true} {
		d := firstReleaseFolder(t)
		if migrated {
			d.migrate()
		}
		const next = "the next master key, which is long"
		_, rekeyErr := Rekey(t.Context(), Config{}, d.path, []byte(next+"\n"+testMaster))
		b, openErr := openBucket(t.Context(), Config{}, d.path)
		if err := errors.Join(rekeyErr, openErr); err != nil {
			t.Fatal(err)
		}
		if keys, err := snapshot.Open(t.Context(), b, []byte(next)); err != nil || keys.Tagged() != migrated {
			t.Errorf("a bucket that was migrated: %t, is otherwise after a rekey: %v", migrated, err)
		}
	}
}

func TestTheDoctorSeesTheBucketAsAHostDoes(t *testing.T) {
	wantVerdict := func(d dataFolder, masterKey string, want Verdict) {
		t.Helper()
		if got := examineBucket(t.Context(), Config{}, d.path, []byte(masterKey)); got.Verdict != want {
			t.Errorf("the doctor found %+v, want %s", got, want)
		}
	}
	wantVerdict(dataFolder{t, t.TempDir()}, testMaster, OK)
	d := firstReleaseFolder(t)
	wantVerdict(d, testMaster, Warn)
	d.migrate()
	wantVerdict(d, testMaster, OK)
	wantVerdict(d, "another master key", Fail)

	d.write("bucket/settings/acme", testSettings)
	records, err := examinedRecords(t.Context(), Config{}, d.path, []byte(testMaster))
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := records.Bucket.Get(t.Context(), "settings/acme"); !errors.Is(err, protocol.ErrSnapshotDamaged) {
		t.Errorf("reading a record with no tag gave %v", err)
	}
}
