//go:build linux

// Package vmhost runs sessions' microVMs, and stores them in the bucket while they sleep.
package vmhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/api"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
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
	Log                   *slog.Logger
	// Ready, unless nil, is called once sessions can be created.
	Ready func()
}

// Run serves until ctx ends, and then stores every session before it returns.
func Run(ctx context.Context, config Config, env Environment) error {
	defer env.Listener.Close()
	url, err := advertisedURL(config.Advertise, env.Listener.Addr())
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
	b, err := openBucket(ctx, config, env.Data)
	if err != nil {
		return err
	}
	b = bucket.Explained(b, bucketTimeout)
	snapshots, err := snapshot.Open(ctx, b, env.MasterKey)
	if err != nil {
		return err
	}

	libraryCtx, closeLibrary := context.WithCancel(ctx)
	library := template.NewLibrary(libraryCtx, b, snapshots, config.Cache, home.machines, env.Log)
	defer library.Wait()
	defer closeLibrary()
	options := session.Options{
		ID: home.id, Name: config.Name, PastIDs: home.pastIDs, Machines: home.machines,
		Directory: env.Directory, Records: record.Store{Bucket: b}, Snapshots: snapshots, Templates: library, Log: env.Log,
		CapacityMiB: config.CapacityMiB, Lease: config.Lease.Std(), HangTimeout: config.HangTimeout.Std(),
	}
	if err := prepare(ctx, config, home, library, &options); err != nil {
		return err
	}
	return serve(ctx, session.NewHost(options), url, config.DrainTimeout.Std(), env)
}

func bucketURL(config Config, data string) string {
	return cmp.Or(config.Bucket, filepath.Join(data, "bucket"))
}

func openBucket(ctx context.Context, config Config, data string) (bucket.Bucket, error) {
	url := bucketURL(config, data)
	b, err := bucket.Open(ctx, url)
	if err == nil {
		err = bucket.Check(ctx, b)
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", bucket.Redact(url), err)
	}
	return b, nil
}

// prepare chooses the driver, clears what an earlier run left, and gets the default base onto this host.
func prepare(ctx context.Context, config Config, home *home, library *template.Library, options *session.Options) error {
	log := options.Log
	img, err := library.Image(ctx, template.Default)
	if err != nil {
		return fmt.Errorf("make the default template: %w", err)
	}
	chooser := chooser{config: config, image: img, machines: home.machines, log: log, remember: true}
	leftovers, err := os.ReadDir(home.machines)
	if err != nil {
		return err
	}
	if options.Driver, _, err = chooser.choose(ctx); err != nil {
		return err
	}
	for _, entry := range leftovers {
		dir := filepath.Join(home.machines, entry.Name())
		log.Info("clearing what an earlier run left", "folder", dir)
		if err := errors.Join(options.Driver.Sweep(dir), os.RemoveAll(dir)); err != nil {
			return err
		}
	}
	options.Policy = config.policy(options.Driver.Platform().Accelerator)
	origin, err := library.Origin(ctx, options.Driver, "", template.Default, session.Shape(options.Policy.Defaults))
	if err == nil {
		_, err = library.Open(ctx, options.Driver, "", origin)
	}
	return err
}

func advertisedURL(advertise string, listening net.Addr) (string, error) {
	address := cmp.Or(advertise, listening.String())
	host, _, err := net.SplitHostPort(address)
	if err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("gateways cannot dial %q: set vmhost_advertise to the host and port at which they reach this vmhost", address)
	}
	return "http://" + address, nil
}

func serve(ctx context.Context, host *session.Host, url string, drainTimeout time.Duration, env Environment) error {
	requests, endRequests := context.WithCancel(context.Background())
	defer endRequests()
	routes := api.New(host, api.Parts{}, env.ClusterKey, env.Log)
	web := &http.Server{
		Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return requests },
		ErrorLog:    slog.NewLogLogger(env.Log.Handler(), slog.LevelWarn),
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var failure error
	var background sync.WaitGroup
	background.Go(func() {
		if err := web.Serve(env.Listener); !errors.Is(err, http.ErrServerClosed) {
			failure = err
			stop(err)
		}
	})
	listing := &listing{host: host, url: url, directory: env.Directory}
	background.Go(func() { host.Tidy(ctx) })
	drained := make(chan struct{})
	background.Go(func() { listing.keep(ctx, drained, env.Ready) })

	<-ctx.Done()
	env.Log.Info("stopping: storing every session that is awake")
	deadline, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	lost := host.Drain(deadline)
	close(drained)

	// Sockets and streams end by themselves once their sessions have gone.
	grace, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	context.AfterFunc(grace, endRequests)
	if web.Shutdown(grace) != nil {
		_ = web.Close()
	}
	routes.Wait()
	background.Wait()
	if lost > 0 {
		return fmt.Errorf("%d sessions could not be stored within drain_timeout (%s); they go back to their last stored state when resumed", lost, drainTimeout)
	}
	return failure
}
