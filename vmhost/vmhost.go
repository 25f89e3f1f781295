//go:build linux

// Package vmhost runs sessions' machines, and stores them in the bucket while they sleep.
package vmhost

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/certs"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/api"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/collect"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/host"
	"github.com/berth-sh/berth/vmhost/internal/hostcache"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// bucketTimeout bounds one call to the bucket, the largest of which is a pack.
const bucketTimeout = 2 * time.Minute

// Environment is what a vmhost is given beside its settings.
type Environment struct {
	// Data is a folder that no other vmhost uses.
	Data      string
	Listener  net.Listener
	Directory directory.Directory
	// ClusterKey admits gateways. MasterKey encrypts the keys of all that is stored.
	ClusterKey, MasterKey []byte
	// ClusterTLS is the link to gateways. It is nil only where the vmhost is Alone.
	ClusterTLS certs.Link
	Log        *slog.Logger
	// Embedded is set where the vmhost is part of berth up.
	Embedded bool
	// Alone is set where there is no cluster: no other vmhost, and no gateway outside this process.
	Alone bool
	// Loopback is set where the vmhost is part of a berth up that only this computer can connect to.
	// It may then emulate without being told to.
	Loopback bool
	// Runtimes, unless nil, are offered in place of those that the settings choose, best first.
	Runtimes []runtime.Runtime
	// DefaultFiles, unless nil, is the built-in template in place of Debian, so that no image is built.
	DefaultFiles fs.FS
	// Ready, unless nil, is called once sessions can be created, with a line that says what they run on.
	Ready func(notice string)
}

// Run serves until ctx ends, and then stores every session before it returns.
func Run(ctx context.Context, config Config, env Environment) error {
	defer env.Listener.Close()
	url, err := advertisedURL(config.Advertise, env)
	if err != nil {
		return err
	}
	if config.Cache == "" {
		return errors.New("there is no home folder to cache templates in; set cache")
	}
	home, err := openHome(env.Data)
	if err != nil {
		return err
	}
	defer home.close()
	b, snapshots, err := openStorage(ctx, config, env)
	if err != nil {
		return err
	}

	if strings.HasPrefix(config.Bucket, "s3:") {
		snapshots.CachePacks(config.Cache)
	}

	leftovers, err := sweep(home.machines, env)
	if err != nil {
		return err
	}
	libraryCtx, closeLibrary := context.WithCancel(ctx)
	library := template.NewLibrary(libraryCtx, b, snapshots, config.Cache, home.machines, env.Log)
	library.DefaultFiles = env.DefaultFiles
	defer library.Wait()
	defer closeLibrary()
	services := session.Services{
		ID: home.id, Name: config.Name, PastIDs: home.pastIDs, Log: env.Log,
		Lease: config.Lease.Std(), HangTimeout: config.HangTimeout.Std(),
		SaveWithin: config.SaveWithin.Std(), Sweep: sweeper(env), Disk: diskGuard(config, env, home),
		CopyTimeout: config.Collection.Grace.Std() / 2,
		Directory:   optimistic{env.Directory},
		Records:     record.Store{Bucket: b},
		Snapshots:   snapshots,
		Templates:   library,
		Tenants:     tenant.NewStore(b),
		Volumes:     volume.NewStore(b, snapshots, config.Cache),
		Trail: audit.New(config.Audit, audit.Environment{
			Bucket: b, Snapshots: snapshots, HostID: home.id, HostName: config.Name, Log: env.Log,
		}),
	}
	if services.Egress, err = egress.New(config.Egress, env.Log); err != nil {
		return err
	}
	services.Packages, err = packages.New(config.Packages, packages.Environment{
		Dir:      filepath.Join(config.Cache, "packages-v1"),
		Embedded: env.Embedded, Proxy: config.Egress.Proxy, Log: env.Log,
	})
	if err != nil {
		return err
	}
	defer services.Packages.Close()
	services.Policies = config.policies()
	services.Policies.Stored = services.Tenants.Known
	if services.Runtimes, err = findRuntimes(ctx, config, env, home.machines, library); err != nil {
		return err
	}
	warm, err := prepare(ctx, library, services)
	if err != nil {
		return err
	}
	defer warm.release()

	h := host.New(host.Options{
		Services: services, Machines: home.machines, CapacityMiB: config.CapacityMiB, PoolSize: config.PoolSize,
		IncompatibleWait: config.IncompatibleWait.Std(), Leftovers: leftovers,
	})
	warm.fillPool(h)
	addGauges(h)
	working, drain := context.WithCancel(ctx)
	defer drain()
	stopChores := startChores(working, config, h)
	defer stopChores()
	parts := api.Parts{Drain: drain, Templates: library, Volumes: services.Volumes, Trail: services.Trail}
	return serve(ctx, working, h, parts, url, notice(h.Runtimes, warm.runtime), config.DrainTimeout.Std(), env)
}

func addGauges(h *host.Host) {
	gauge := func(name, help string, value func() int) {
		telemetry.Gauge(name, help, func() float64 { return float64(value()) })
	}
	freeBytes := func() int { return h.Admission.FreeMiB() << 20 }
	gauge("sessions_awake", "Sessions that have a machine on this host.", h.Admission.Awake)
	gauge("pool_machines", "Machines that wait in this host's pools.", h.Pool.Spares)
	gauge("free_memory_bytes", "Guest memory that this host can still give out.", freeBytes)
}

// startChores does a host's work in the background. The audit trail and the disk's guard go on until stop,
// since a drain needs them.
func startChores(ctx context.Context, config Config, h *host.Host) (stop func()) {
	ctx, endChores := context.WithCancel(ctx)
	lasting, endTrail := context.WithCancel(context.WithoutCancel(ctx))
	var chores sync.WaitGroup
	chores.Go(func() { h.Trail.Run(lasting) })
	chores.Go(func() { h.Disk.Run(lasting) })
	chores.Go(func() { h.DoChores(ctx) })
	chores.Go(func() { hostcache.Keep(ctx, config.Cache, int64(config.CacheMiB)<<20, h.Log) })
	chores.Go(func() {
		collect.Run(ctx, config.Collection, collect.Environment{
			Bucket: h.Records.Bucket, Snapshots: h.Snapshots, Directory: h.Directory,
			HostID: h.ID, Lease: h.Lease, Log: h.Log,
		})
	})
	return func() {
		endChores()
		endTrail()
		chores.Wait()
	}
}
