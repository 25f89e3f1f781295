//go:build linux

package volume

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	tenant = "acme"
	// markAt is past all that mke2fs writes.
	markAt = 12 << 20
)

var (
	owner    = principal("owner", protocol.ScopeSessions)
	stranger = principal("stranger", protocol.ScopeSessions)
	admin    = principal("admin", protocol.ScopeAdmin)
)

func principal(subject string, scopes ...protocol.Scope) cluster.Principal {
	return cluster.Principal{Tenant: tenant, Owner: cluster.Owner{Issuer: "idp", Subject: subject}, Scopes: scopes}
}

// fixture is a store on a folder, with what sessions would do to it.
type fixture struct {
	*Store
	t *testing.T
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failure[T any](_ T, err error) error { return err }

func wantCode(t *testing.T, err error, code protocol.Code, mentions string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), mentions) {
		t.Fatalf("got %v, want %s that mentions %q", err, code, mentions)
	}
}

func newFixture(t *testing.T, volumes ...string) fixture {
	b, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	snapshots, err := snapshot.Open(t.Context(), b, []byte("a master key for the volume test"))
	must(t, err)
	f := fixture{NewStore(b, snapshots, t.TempDir()), t}
	f.recheck = 10 * time.Millisecond
	for _, name := range volumes {
		must(t, failure(f.Create(t.Context(), owner, small(name), "")))
	}
	return f
}

func small(name string) protocol.VolumeRequest {
	return protocol.VolumeRequest{Name: name, SizeMiB: protocol.MinVolumeMiB}
}

func writable(names ...string) (mounts []protocol.Mount) {
	for _, name := range names {
		mounts = append(mounts, protocol.Mount{Name: name, Path: "/" + name})
	}
	return mounts
}

func readOnly(name string) []protocol.Mount {
	return []protocol.Mount{{Name: name, Path: "/" + name, ReadOnly: true}}
}

func (f fixture) wait(d time.Duration) {
	before := f.now
	f.now = func() time.Time { return before().Add(d) }
}

func (f fixture) mount(session string, mounts []protocol.Mount) []Mounted {
	f.t.Helper()
	mounted, err := f.Hold(f.t.Context(), tenant, session, mounts)
	must(f.t, err)
	return mounted
}

func sessionPrefix(session string) string { return "tenants/" + tenant + "/sessions/" + session + "/" }

func (f fixture) putSession(session string, state protocol.State, mounted []Mounted) {
	f.t.Helper()
	data, err := json.Marshal(holder{State: state, Volumes: mounted})
	must(f.t, err)
	must(f.t, f.bucket.Put(f.t.Context(), sessionPrefix(session)+"record", data))
}

func (f fixture) drive(mounted []Mounted, dir string) string {
	f.t.Helper()
	drives, err := f.Mounts(f.t.Context(), tenant, mounted, dir)
	must(f.t, err)
	return drives[0].Path
}

// mark wakes a session, writes to its first volume and stores it.
func (f fixture) mark(session string, mounted []Mounted, text string) (saved []Mounted, added int64) {
	f.t.Helper()
	dir := f.t.TempDir()
	file, err := os.OpenFile(f.drive(mounted, dir), os.O_WRONLY, 0)
	must(f.t, err)
	must(f.t, failure(file.WriteAt([]byte(text), markAt)))
	must(f.t, file.Close())
	vault, err := f.snapshots.Tenant(f.t.Context(), tenant)
	must(f.t, err)
	last, err := vault.Load(f.t.Context(), mounted[0].Data)
	must(f.t, err)
	writer := vault.NewWriter(f.t.Context(), sessionPrefix(session)+"volumes/", last)
	data, err := Save(mounted[0], dir, writer)
	must(f.t, err)
	saved = slices.Clone(mounted)
	saved[0].Data = data.Ref()
	return saved, writer.Added()
}

func (f fixture) wantMark(mounted []Mounted, want string) {
	f.t.Helper()
	content, err := os.ReadFile(f.drive(mounted, f.t.TempDir()))
	must(f.t, err)
	got := strings.TrimRight(string(content[markAt:]), "\x00")
	if got != want || len(content) != protocol.MinVolumeMiB<<20 {
		f.t.Fatalf("the volume has %d bytes and the mark %.40q, want %.40q", len(content), got, want)
	}
}

func (f fixture) wantListed(p cluster.Principal, want string) {
	f.t.Helper()
	volumes, err := f.List(f.t.Context(), p)
	must(f.t, err)
	var names []string
	for _, v := range volumes {
		names = append(names, v.Name)
	}
	if got := strings.Join(names, " "); got != want {
		f.t.Fatalf("%s lists %q, want %q", p.Subject, got, want)
	}
}
