//go:build linux

// Package vmhost runs sessions' microVMs, and stores them in the bucket while they sleep.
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
	// Runtime, unless nil, runs the sessions in place of the one that the settings choose.
	Runtime runtime.Runtime
	// DefaultFiles, unless nil, is the built-in template in place of Debian, so that no image is built.
	DefaultFiles fs.FS
	// Ready, unless nil, is called once sessions can be created.
	Ready func()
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

	libraryCtx, closeLibrary := context.WithCancel(ctx)
	library := template.NewLibrary(libraryCtx, b, snapshots, config.Cache, home.machines, env.Log)
	library.DefaultFiles = env.DefaultFiles
	defer library.Wait()
	defer closeLibrary()
	options := session.Options{
		ID: home.id, Name: config.Name, PastIDs: home.pastIDs, Machines: home.machines, Runtime: env.Runtime,
		Directory: forgiving{env.Directory}, Records: record.Store{Bucket: b}, Snapshots: snapshots, Templates: library, Log: env.Log,
		Tenants:     tenant.NewStore(b),
		Volumes:     volume.NewStore(b, snapshots, config.Cache),
		Trail:       audit.New(config.Audit, audit.Environment{Bucket: b, Snapshots: snapshots, HostID: home.id, HostName: config.Name, Log: env.Log}),
		CapacityMiB: config.CapacityMiB, Lease: config.Lease.Std(), HangTimeout: config.HangTimeout.Std(),
		PoolSize: config.PoolSize, CopyTimeout: config.Collection.Grace.Std() / 2,
	}
	if options.Egress, err = egress.New(config.Egress, env.Log); err != nil {
		return err
	}
	options.Packages, err = packages.New(config.Packages, packages.Environment{
		Dir: filepath.Join(config.Cache, "packages-v1"), Embedded: env.Embedded, Proxy: config.Egress.Proxy, Log: env.Log,
	})
	if err != nil {
		return err
	}
	defer options.Packages.Close()
	origin, release, err := prepare(ctx, config, home, library, &options)
	if err != nil {
		return err
	}
	defer release()
	host := session.NewHost(options)
	host.KeepWarm(origin)
	telemetry.Gauge("sessions_awake", "Sessions that have a machine on this host.", func() float64 { return float64(host.Awake()) })
	telemetry.Gauge("pool_machines", "Machines that wait in this host's pools.", func() float64 { return float64(host.Spares()) })
	telemetry.Gauge("free_memory_bytes", "Guest memory that this host can still give out.", func() float64 { return float64(host.FreeMiB() << 20) })
	working, drain := context.WithCancel(ctx)
	defer drain()
	defer keepHouse(working, config, host)()
	return serve(ctx, working, host, api.Parts{Drain: drain, Templates: library, Volumes: options.Volumes, Trail: options.Trail}, url, config.DrainTimeout.Std(), env)
}

// keepHouse does a host's work in the background. The audit trail goes on until stop is called, since a drain adds to it.
func keepHouse(ctx context.Context, config Config, host *session.Host) (stop func()) {
	ctx, endChores := context.WithCancel(ctx)
	lasting, endTrail := context.WithCancel(context.WithoutCancel(ctx))
	var chores sync.WaitGroup
	chores.Go(func() { host.Trail.Run(lasting) })
	chores.Go(func() { host.Tidy(ctx) })
	chores.Go(func() { hostcache.Keep(ctx, config.Cache, int64(config.CacheMiB)<<20, host.Log) })
	chores.Go(func() {
		collect.Run(ctx, config.Collection, collect.Environment{
			Bucket: host.Records.Bucket, Snapshots: host.Snapshots, Directory: host.Directory, HostID: host.ID, Lease: host.Lease, Log: host.Log,
		})
	})
	return func() {
		endChores()
		endTrail()
		chores.Wait()
	}
}
