//go:build linux

package template

import (
	"errors"
	"fmt"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// portableHost's bases load anywhere, so none is tried.
type portableHost struct{ *kvmHost }

func (portableHost) Platform() runtime.Platform {
	return runtime.Platform{Driver: "stand-in", Accelerator: runtime.Emulated}
}

func nthShape(n int) runtime.Shape { return runtime.Shape{VCPUs: 1, MemoryMiB: 2 + n, DiskMiB: 16} }

func TestEachTenantHasItsOwnBoundOnShapes(t *testing.T) {
	for _, name := range []string{Default, "shared"} {
		t.Run(name, func(t *testing.T) {
			h, ctx := portableHost{newKVMHost(t, newBucket(t), "kind", "a")}, t.Context()
			h.library.DefaultShapes = []runtime.Shape{nthShape(1000)}
			if name != Default {
				h.publishAs(Shared, name)
			}
			create := func(tenant string, n int) error {
				_, err := h.library.Origin(ctx, h, tenant, name, nthShape(n))
				return err
			}
			for n := range maxShapes {
				must(t, create("acme", n))
			}
			boots := h.boots
			if err := create("acme", maxShapes); !errors.Is(err, protocol.ErrLimitExceeded) || h.boots != boots {
				t.Errorf("one shape too many: %v, after %d boots", err, h.boots-boots)
			}
			must(t, create("rival", maxShapes))
			must(t, create("acme", maxShapes))
			must(t, create("rival", 0))
			must(t, create("acme", 1000))
			if h.boots != boots+2 {
				t.Errorf("the rival's shape and the host's took %d boots", h.boots-boots)
			}

			// The key came before the tenant's first object, or a host would now take it for lost.
			_, err := openLibrary(t, h.library.sets.bucket).sets.keys.Tenant(ctx, "rival")
			must(t, err)
		})
	}
}

func TestHostsDefaultShapeFitsATemplateThatIsFull(t *testing.T) {
	h, ctx := portableHost{newKVMHost(t, newBucket(t), "kind", "a")}, t.Context()
	h.library.DefaultShapes = []runtime.Shape{nthShape(1000)}
	h.publishAs("acme", "app")
	must(t, h.library.update(ctx, "acme", func(c *catalogue) error {
		e := c.edition("app", 0)
		for n := range maxShapes - 1 {
			e.Bases = append(e.Bases, storedBase{e.Bases[0].Family, nthShape(n), e.Bases[0].Set})
		}
		return nil
	}))
	_, err := h.library.Origin(ctx, h, "acme", "app", nthShape(1000))
	must(t, err)
	if _, err := h.library.Origin(ctx, h, "acme", "app", nthShape(999)); !errors.Is(err, protocol.ErrLimitExceeded) {
		t.Errorf("one shape too many: %v", err)
	}
}

func TestShapesOfTheFirstReleaseBindNoTenant(t *testing.T) {
	h, ctx := portableHost{newKVMHost(t, newBucket(t), "kind", "a")}, t.Context()
	root, err := h.library.defaultRoot(ctx, h)
	must(t, err)
	for n := range maxShapes {
		name := fmt.Sprintf("templates/bases/%s/1-%d-16", familyOf(h, root, allHosts), nthShape(n).MemoryMiB)
		must(t, h.library.sets.bucket.Put(ctx, name, []byte(`{"version":1,"digest":"old"}`)))
	}
	origin, err := h.library.Origin(ctx, h, "acme", Default, nthShape(0))
	if err != nil || origin.Base.Digest != "old" {
		t.Errorf("a stored shape has the base %v (%v)", origin.Base, err)
	}
	_, err = h.library.Origin(ctx, h, "acme", Default, nthShape(maxShapes))
	must(t, err)
}
