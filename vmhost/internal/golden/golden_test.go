//go:build linux

package golden

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

var (
	quiet      = slog.New(slog.DiscardHandler)
	notesMount = protocol.Mount{Name: "notes", Path: "/notes", ReadOnly: true}
)

func want[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func (g Bucket) records() record.Store { return record.Store{Bucket: g} }

func (g Bucket) record(t *testing.T, id string) record.Record {
	t.Helper()
	r, err := g.records().Get(t.Context(), Tenant, id)
	must(t, err)
	return r
}

func TestSessionRecords(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		r := g.record(t, g.Parent)
		want(t, "the id", r.ID, record.NewID(Tenant, g.Owner, IdempotencyKey))
		want(t, "the owner", r.User(), g.Owner)
		want(t, "mint", r.Mint, 2)
		want(t, "shared", r.Shared, true)
		want(t, "the shape", r.Origin.Shape, runtime.Shape{VCPUs: 1, MemoryMiB: 1024, DiskMiB: 10240})
		want(t, "the machine's output", r.MachineOutput, r.Output)
		want(t, "whether it has a machine", r.Machine != "", true)
		want(t, "whether it has used a CPU", r.Seen.Usage.CPUSeconds > 0, true)

		s := r.Session()
		want(t, "the state", fmt.Sprint(s.State, " ", s.Reason, " ", s.Generation), "paused requested 1")
		want(t, "the driver", s.Driver, "qemu")
		want(t, "the ttl", s.ExpiresAt.Sub(s.CreatedAt), 800000*time.Hour)
		want(t, "the job timeout", s.JobTimeout.Std(), 15*time.Minute)
		want(t, "on_crash", s.OnCrash, protocol.OnCrashRestore)
		want(t, "sudo", s.Sudo, false)
		want(t, "the limit on processes", s.Limits.Processes, 1024)
		want(t, "the allow-list", s.Network.Allow, []string{"web.berth.test"})
		want(t, "the package mode", s.Packages.Mode, "offline")
		want(t, "the volumes", s.Volumes, []protocol.Mount{notesMount})
		want(t, "the secrets", s.Secrets, []protocol.SecretInfo{
			{Name: "API", Host: "api.berth.test"}, {Name: "KEY", File: true}, {Name: "VARIABLE"},
		})

		fork := g.record(t, g.Fork).Session()
		want(t, "the fork's state", fmt.Sprint(fork.State, " ", fork.Reason, " ", fork.Generation), "paused shutdown 2")
		want(t, "the fork's parent", fork.Parent, g.Parent)
		deleted := g.record(t, g.Deleted).Session()
		want(t, "the deleted one's state", deleted.State, protocol.StateTerminated)
		want(t, "whether it ended after it began", deleted.EndedAt.After(deleted.CreatedAt), true)
	})
}

func TestNewerFilesAndKeptSnapshot(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		if g.Version == 1 {
			want(t, "the crashed session", g.Crashed, "")
			return
		}
		r, err := g.records().Get(t.Context(), TenantOfCrashed, g.Crashed)
		must(t, err)
		want(t, "the state", r.State, protocol.StateCrashed)
		want(t, "on_incompatible", r.OnIncompatible, protocol.OnIncompatibleWait)
		want(t, "whether it has files and a checkpoint", r.Files != "" && r.Machine != "", true)
		want(t, "whether the files are the newer", r.FilesAt.After(r.StoredAt), true)
		want(t, "whether each has its own volume", r.Volumes[0].Data != r.MachineVolumes[0].Data, true)

		kept, err := g.records().Snapshot(t.Context(), TenantOfCrashed, r.KeptSnapshot)
		must(t, err)
		want(t, "the kept snapshot's session", kept.Session, g.Crashed)
		want(t, "whether it has files of its own", kept.Files != "" && kept.Files != r.Files, true)
	})
}

func TestLists(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		for _, user := range []cluster.Owner{record.Everyone, g.Owner} {
			records, _, err := g.records().Page(t.Context(), Tenant, []cluster.Owner{user}, "", 10)
			must(t, err)
			var ids []string
			for _, r := range records {
				ids = append(ids, r.ID)
			}
			want(t, fmt.Sprint("the list of ", user), ids, []string{g.Fork, g.Parent})
		}
	})
}

func TestRemindersMarkersAndMoves(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		expiry := g.record(t, g.Parent).ExpiresAt
		for offset, wanted := range map[time.Duration]bool{-time.Second: false, time.Second: true} {
			due, err := g.records().Due(t.Context(), expiry.Add(offset), "")
			must(t, err)
			isParents := func(r record.Marker) bool { return r.ID == g.Parent && r.Tenant == Tenant }
			found := slices.ContainsFunc(due, isParents)
			want(t, fmt.Sprint("whether a reminder is due ", offset, " after the ttl"), found, wanted)
		}

		awake := g.record(t, g.Fork)
		awake.HostID = awake.LastHostID
		hosts, err := g.records().MarkedHosts(t.Context())
		must(t, err)
		want(t, "the hosts with markers", hosts, []string{awake.HostID})
		markers, err := g.records().Markers(t.Context(), awake.HostID, 10)
		must(t, err)
		want(t, "the markers", markers, []record.Marker{awake.Marker()})

		moves, err := g.records().Moves(t.Context())
		must(t, err)
		want(t, "the moves", moves, []record.Move{{Tenant: Tenant, ID: g.Fork, Epoch: 1}})
	})
}

func TestSnapshotRecord(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		names, err := g.records().SnapshotNames(t.Context(), Tenant, "", 10)
		must(t, err)
		want(t, "the names", names, []string{"ready"})
		s, err := g.records().Snapshot(t.Context(), Tenant, "ready")
		must(t, err)
		parent := g.record(t, g.Parent)
		want(t, "the owner", s.User(), g.Owner)
		want(t, "the session", s.Session, g.Parent)
		want(t, "the origin", s.Origin, parent.Origin)
		want(t, "the machine", s.Machine, parent.Machine)
		want(t, "the output", s.MachineOutput, parent.MachineOutput)
		want(t, "the volumes", s.Volumes, parent.Volumes)
		want(t, "the limits", s.Limits, parent.Limits)
		want(t, "no_root", s.Rules.NoRoot, true)
	})
}

func TestVolumeWithItsManifestAndPack(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		volumes := volume.NewStore(g, g.Keys, t.TempDir())
		owner := cluster.Principal{Tenant: Tenant, Owner: g.Owner, Scopes: []protocol.Scope{protocol.ScopeSessions}}
		request := protocol.VolumeRequest{Name: "notes", SizeMiB: 16, Shared: true}
		v, err := volumes.Create(t.Context(), owner, request, IdempotencyKey)
		must(t, err)
		want(t, "the owner", cluster.Owner{Issuer: v.Issuer, Subject: v.Subject}, g.Owner)
		want(t, "shared", v.Shared, true)
		want(t, "whether it was written after it was made", v.UpdatedAt.After(v.CreatedAt), true)

		mounted, err := volumes.Hold(t.Context(), Tenant, "s_new", []protocol.Mount{{Name: "notes", Path: "/notes"}})
		must(t, err)
		want(t, "the content", mounted[0].Data, g.record(t, g.Parent).Volumes[0].Data)
		drives, err := volumes.Mounts(t.Context(), Tenant, mounted, t.TempDir())
		must(t, err)
		disk, err := os.ReadFile(drives[0].Path)
		must(t, err)
		const ext4MagicAt, smallestBlock = 1080, 1024
		want(t, "the size", len(disk), 16<<20)
		want(t, "ext4's magic number", disk[ext4MagicAt:ext4MagicAt+2], []byte{0x53, 0xef})
		want(t, "the file's place in its block", bytes.Index(disk, []byte("kept in a volume\n\x00"))%smallestBlock, 0)
	})
}

func TestTemplateCatalogue(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		library := template.NewLibrary(t.Context(), g, g.Keys, t.TempDir(), t.TempDir(), quiet)
		version, err := library.Find(t.Context(), Tenant, "app", 0)
		must(t, err)
		app, err := library.Describe(t.Context(), version)
		must(t, err)
		want(t, "the versions", app.Versions, []int{1})
		want(t, "the steps", app.Recipe.Steps, []string{"echo built by a step >/srv/built"})
		want(t, "a variable", app.Env["GREETING"], "howdy")
		want(t, "the user", app.User, "1234:5678")
		want(t, "the test for readiness", app.Start.Ready, "test -s /tmp/started")
		greet := protocol.InstalledPackage{Manager: "apt", Name: "greet", Version: "1.0"}
		want(t, "the packages", app.Packages, []protocol.InstalledPackage{greet})
	})
}

func TestTenantSettings(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		tenants := tenant.NewStore(g)
		found, err := tenants.Get(t.Context(), Tenant)
		must(t, err)
		want(t, "the settings", found.TenantSettings, protocol.TenantSettings{
			Quotas:   protocol.Quotas{Stored: 50},
			Defaults: protocol.Defaults{JobTimeout: new(protocol.Duration(7 * time.Minute))},
		})
		erasing, err := tenants.Erasing(t.Context())
		must(t, err)
		if len(erasing) != 1 || erasing[0].Name != "gone" || tenant.Deleted(erasing[0]) == nil {
			t.Errorf("the tenants that are being erased are %+v", erasing)
		}
	})
}

func TestAuditTrailAndFeed(t *testing.T) {
	Each(t, func(t *testing.T, g Bucket) {
		env := audit.Environment{Bucket: g, Snapshots: g.Keys, HostID: "reader", Log: quiet}
		trail := audit.New(audit.DefaultConfig(), env)
		filter := audit.Filter{
			Session: g.Parent, Owners: []cluster.Owner{g.Owner},
			Kinds: []protocol.AuditKind{
				protocol.AuditCreated, protocol.AuditStarted, protocol.AuditEnded,
				protocol.AuditSnapshot, protocol.AuditForked,
			},
		}
		story := func(events []protocol.AuditEvent) (lines []string) {
			for _, e := range events {
				line := fmt.Sprint(e.Kind, "|", e.Subject, "|", e.Host, "|",
					e.Process, e.Name, "|", e.Command, e.Status)
				lines = append(lines, line)
			}
			return lines
		}
		wanted := []string{
			"session.created|ann|golden||",
			"process.started|ann|golden|report|echo out $VARIABLE; echo err >&2; exit 3",
			"process.ended||golden|report|exited",
			"process.started|ann|golden|terminal|echo on the screen; exec cat",
			"session.snapshot|ann|golden|ready|",
			"session.forked|ann|golden|" + g.Fork + "|",
		}
		page, err := trail.Page(t.Context(), Tenant, filter, "", 100)
		must(t, err)
		want(t, "the trail", story(page.Events), wanted)

		end, err := trail.Follow(t.Context(), Tenant, filter, "")
		must(t, err)
		defer end.Close()
		stream, err := trail.Follow(t.Context(), Tenant, filter, protocol.EventsStart)
		must(t, err)
		defer stream.Close()
		var fed []protocol.AuditEvent
		for stream.Cursor() != end.Cursor() {
			events, err := stream.Next(t.Context())
			must(t, err)
			fed = append(fed, events...)
		}
		want(t, "the feed", story(fed), wanted)
	})
}

func TestOnlyTestsImportThisPackage(t *testing.T) {
	const module = "github.com/berth-sh/berth/"
	self := reflect.TypeFor[Bucket]().PkgPath()
	// Imports leaves out those of test files.
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	must(t, err)
	listed := false
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		listed = listed || paths[0] == self
		if slices.Contains(paths[1:], self) {
			t.Errorf("%s imports the golden buckets outside its tests", paths[0])
		}
	}
	want(t, "whether the list has this package", listed, true)
}
