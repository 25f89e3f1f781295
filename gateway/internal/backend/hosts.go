package backend

import (
	"cmp"
	"context"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// ListHosts answers from the directory, so it works when no host is ready.
func (c *Caller) ListHosts(ctx context.Context) (list protocol.HostList, err error) {
	listed, err := c.hostsFor(ctx, protocol.OpListHosts)
	list.Hosts = make([]protocol.Host, len(listed))
	for i, host := range listed {
		list.Hosts[i] = viewOf(host)
	}
	slices.SortStableFunc(list.Hosts, func(a, b protocol.Host) int { return cmp.Compare(a.Name, b.Name) })
	return list, err
}

// DrainHost has the host with that name or id store its sessions and stop. It does not wait.
func (c *Caller) DrainHost(ctx context.Context, name string) (*protocol.Host, error) {
	listed, err := c.hostsFor(ctx, protocol.OpDrainHost)
	if err != nil {
		return nil, err
	}
	isOther := func(host directory.Host) bool { return host.Name != name && host.ID != name }
	named := slices.DeleteFunc(slices.Clone(listed), isOther)
	switch {
	case len(named) == 0:
		return nil, protocol.ErrHostNotFound.Errorf("no live vmhost has the name or id %q", name)
	case len(named) > 1:
		return nil, protocol.ErrConflict.Errorf("%d vmhosts are named %s; give the id of one", len(named), name)
	}
	host := named[0]
	// By id, so that a later run at the same address is not drained by mistake.
	r := Request{Op: protocol.OpDrainHost, IDs: []string{host.ID}}
	if err := c.sender.Tell(ctx, host, r); err != nil {
		return nil, err
	}
	host.Draining = true
	return new(viewOf(host)), nil
}

func (c *Caller) hostsFor(ctx context.Context, op *protocol.Operation) ([]directory.Host, error) {
	if err := c.Identity.CheckScope(op.Scope); err != nil {
		return nil, err
	}
	return c.backend.Hosts.List(ctx)
}

func viewOf(host directory.Host) protocol.Host {
	view := protocol.Host{
		ID: host.ID, Name: host.Name, State: protocol.HostReady, URL: host.URL, Runtimes: host.Runtimes,
		CapacityMiB: host.CapacityMiB, FreeMiB: host.FreeMiB, Awake: host.Awake, DiskFull: host.DiskFull,
	}
	if len(host.Runtimes) > 0 {
		view.Platform = host.Runtimes[0].Platform
	}
	if host.Drained {
		view.State = protocol.HostDrained
	} else if host.Draining {
		view.State = protocol.HostDraining
	}
	return view
}
