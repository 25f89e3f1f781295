package gateway

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

func (s *server) forOperators(handle func(echo.Context, hosts.Caller, []directory.Host) error) echo.HandlerFunc {
	return func(c echo.Context) error {
		caller, _, err := s.admit(c)
		if err != nil {
			return err
		}
		if err := caller.Principal.CheckScope(protocol.OpListHosts.Scope); err != nil {
			return err
		}
		listed, err := s.hosts.List(c.Request().Context())
		if err != nil {
			return err
		}
		c.Response().Header().Set("Cache-Control", "no-store")
		return handle(c, caller, listed)
	}
}

func listHosts(c echo.Context, _ hosts.Caller, listed []directory.Host) error {
	views := make([]protocol.Host, len(listed))
	for i, host := range listed {
		views[i] = viewOf(host)
	}
	slices.SortStableFunc(views, func(a, b protocol.Host) int { return cmp.Compare(a.Name, b.Name) })
	cluster.WriteJSON(c.Response(), http.StatusOK, protocol.HostList{Hosts: views})
	return nil
}

func (s *server) drainHost(c echo.Context, caller hosts.Caller, listed []directory.Host) error {
	name := c.Param("name")
	named := slices.DeleteFunc(slices.Clone(listed), func(host directory.Host) bool { return host.Name != name && host.ID != name })
	switch {
	case len(named) == 0:
		return protocol.ErrHostNotFound.Errorf("no live vmhost has the name or id %q", name)
	case len(named) > 1:
		return protocol.ErrConflict.Errorf("%d vmhosts are named %s; give the id of one", len(named), name)
	}
	host, request := named[0], hostRequest(c, caller, true)
	// By id, so that a later run at the same address is not drained by mistake.
	request.URL.Path = "/v1/hosts/" + host.ID + "/drain"
	if err := s.hosts.Tell(c.Request().Context(), host, request); err != nil {
		return err
	}
	host.Draining = true
	cluster.WriteJSON(c.Response(), http.StatusAccepted, viewOf(host))
	return nil
}

func viewOf(host directory.Host) protocol.Host {
	view := protocol.Host{
		ID: host.ID, Name: host.Name, State: protocol.HostReady, URL: host.URL, Platform: host.Kind,
		CapacityMiB: host.CapacityMiB, FreeMiB: host.FreeMiB, Awake: host.Awake,
	}
	if host.Drained {
		view.State = protocol.HostDrained
	} else if host.Draining {
		view.State = protocol.HostDraining
	}
	return view
}
