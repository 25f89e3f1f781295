package fast

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/testruntime"
)

func TestTenantWhoseKeyIsLostIsToldSoAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	data, guests := t.TempDir(), testruntime.New(t)
	up := func() (*Site, *Daemon) {
		d := start(t, guests, "up", "--data", data)
		s := NewSite(t, "http://"+d.Await(t, `gateway listening.* address=(\S+)\s`), data)
		token := s.Token(t, "--tenant", "acme", "--scope", "operator", "--scope", "admin")
		return &Site{URL: s.URL, Data: data, Admin: token, Client: s.ClientFor(t, token)}, d
	}
	s, d := up()
	box := s.NewBox(t, protocol.CreateRequest{Limits: protocol.Limits{MemoryMiB: 300}})
	s.Pause(t, box.ID)
	d.AskToStop()
	<-d.Ended
	key := filepath.Join(data, "bucket", "keys", "tenants", "acme")
	Must(t, os.Remove(key))

	s, _ = up()
	_, err := s.Client.CreateSession(Bounded(t), protocol.CreateRequest{})
	WantCode(t, err, protocol.ErrSnapshotDamaged, "keys/tenants/acme")
	if _, err := os.Stat(key); err == nil {
		t.Error("a new key was made")
	}
	s.CLI(t, "tenant", "rm", "acme", "--yes")
	for _, folder := range []string{"sessions", "templates"} {
		left, _ := filepath.Glob(filepath.Join(data, "bucket", "tenants", "acme", folder, "*", "*", "*"))
		if len(left) > 0 {
			t.Errorf("the deleted tenant has left %q", left)
		}
	}
}
