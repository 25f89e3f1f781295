package admission

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// gatedBucket lists sessions only when it is let.
type gatedBucket struct {
	bucket.Bucket
	let chan struct{}
}

func (b gatedBucket) List(ctx context.Context, prefix, after string, limit int) ([]string, error) {
	if strings.HasPrefix(prefix, "lists/") {
		<-b.let
	}
	return b.Bucket.List(ctx, prefix, after, limit)
}

func TestAdmitDoesNotWaitForARecountThatIsOnlyDue(t *testing.T) {
	ctx, owner := t.Context(), cluster.Owner{Subject: "owner"}
	folder, err := bucket.Open(ctx, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	policies := &policy.Source{Stored: func(string) protocol.Tenant { return protocol.Tenant{} }}
	policies.Host.Quotas.Tenant.Stored = 1
	c := &Counter{Directory: directory.NewMemory(), Records: record.Store{Bucket: folder}, Policies: policies}
	defer c.Directory.Close()
	defer c.Close()
	if err := c.Admit(ctx, "tenant", owner, "first"); err != nil {
		t.Fatal(err)
	}
	mark := directory.Counter{Name: c.markOf("tenant", c.stored("tenant", owner)[0])}
	if err := c.Directory.Give(ctx, "tenant", []directory.Counter{mark}, markFresh); err != nil {
		t.Fatal(err)
	}
	b := gatedBucket{folder, make(chan struct{})}
	c.Records.Bucket = b
	defer close(b.let)
	if err := c.Admit(ctx, "tenant", owner, "second"); !errors.Is(err, protocol.ErrStoredQuota) {
		t.Errorf("a second session got %v", err)
	}
	b.let <- struct{}{} // the recount has begun all the same
}
