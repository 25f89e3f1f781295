package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// sandboxes serves the routes that take an API key.
type sandboxes struct {
	routes wire.Routes
	gate   *access.Gate
}

func (s sandboxes) register() {
	routes := s.routes
	const get, post = http.MethodGet, http.MethodPost
	for _, generation := range []string{"", "/v2"} {
		routes.Serve(post, generation+"/sandboxes", s.gate.Keyed(s.create))
		routes.Serve(post, generation+"/sandboxes/:sandbox/connect", s.one(s.connect))
	}
	routes.Serve(get, "/sandboxes", s.gate.Keyed(s.listRunning))
	routes.Serve(get, "/v2/sandboxes", s.gate.Keyed(s.list))
	routes.Serve(get, "/sandboxes/:sandbox", s.one(s.get))
	routes.Serve(http.MethodDelete, "/sandboxes/:sandbox", s.one(kill))
	routes.Serve(post, "/sandboxes/:sandbox/timeout", s.one(setTimeout))
	routes.Serve(post, "/sandboxes/:sandbox/pause", s.one(pause))
	routes.Serve(post, "/sandboxes/:sandbox/fork", s.one(s.fork))
	routes.Serve(get, "/sandboxes/:sandbox/metrics", s.one(metrics))
	routes.Serve(http.MethodPut, "/sandboxes/:sandbox/network", s.one(updateNetwork))
	routes.Serve(post, "/sandboxes/:sandbox/snapshots", s.one(takeSnapshot))
	routes.Serve(get, "/snapshots", s.gate.Keyed(listSnapshots))
}

// sandbox is the one that a route names, as the request found it.
type sandbox struct {
	*protocol.Session
	options access.Options
	caller  *backend.Caller
}

// one serves a route that names a sandbox. Other sessions are not found, so that no E2B program ends them.
func (s sandboxes) one(handle func(echo.Context, sandbox) error) echo.HandlerFunc {
	return s.gate.Keyed(func(c echo.Context, caller *backend.Caller) error {
		notFound := wire.Errorf(http.StatusNotFound, "there is no sandbox %.80q", c.Param("sandbox"))
		id, ok := access.ParseID(c.Param("sandbox"))
		if !ok {
			return notFound
		}
		frontend.NoteSession(c, id.Session)
		// The answer has the sandbox's id, which a token that is bound to the session must not learn.
		if err := caller.Identity.CheckScope(protocol.ScopeSessions); err != nil {
			return err
		}
		session, err := caller.Session(c.Request().Context(), id.Session)
		if err != nil {
			return err
		}
		options, ok := access.OptionsOf(session)
		if !ok {
			return notFound
		}
		return handle(c, sandbox{session, options, caller})
	})
}

// identity is what every description of a sandbox has.
type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int    `json:"memoryMB"`
	Domain      string `json:"domain"`
}

func (s sandboxes) identify(c echo.Context, session *protocol.Session) identity {
	_, domain := cluster.PreviewOriginFrom(c.Request().Context()).Split()
	template := templateOf(session)
	return identity{
		SandboxID: s.gate.IDOf(session.Tenant, session.ID).String(), TemplateID: template, Alias: template,
		ClientID: "berth", EnvdVersion: wire.EnvdVersion, Domain: domain,
		CPUCount: session.Limits.VCPUs, MemoryMB: session.Limits.MemoryMiB,
	}
}

func templateOf(session *protocol.Session) string { return cmp.Or(session.Snapshot, session.Template) }

// connection is what an SDK needs to use a sandbox.
type connection struct {
	identity
	EnvdAccessToken    string `json:"envdAccessToken"`
	TrafficAccessToken string `json:"trafficAccessToken"`
}

func (s sandboxes) connection(c echo.Context, box sandbox) (*connection, error) {
	token, err := s.gate.Token(c.Request().Context(), box.caller, box.ID)
	reply := &connection{identity: s.identify(c, box.Session), EnvdAccessToken: token}
	reply.TrafficAccessToken = s.gate.TrafficToken(s.gate.IDOf(box.Tenant, box.ID))
	return reply, err
}

// The states of a sandbox.
const (
	running = "running"
	paused  = "paused"
)

func stateOf(session *protocol.Session) string {
	if access.Paused(session) {
		return paused
	}
	return running
}

// summary is a sandbox in a list.
type summary struct {
	identity
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	DiskSizeMB   int               `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata"`
	VolumeMounts []volumeMount     `json:"volumeMounts"`
	// The SDKs need both, and take null. Only an operator sets how long paused sessions are kept.
	PausedRetentionSeconds *int       `json:"pausedRetentionSeconds"`
	ExpiresAt              *time.Time `json:"expiresAt"`
}

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

func (s sandboxes) summarise(c echo.Context, session *protocol.Session) summary {
	view := summary{
		identity: s.identify(c, session), State: stateOf(session), DiskSizeMB: session.Limits.DiskMiB,
		StartedAt: startOf(session), EndAt: cmp.Or(session.AwakeUntil, session.StoredAt, session.CreatedAt),
		Metadata: maps.Clone(session.Metadata), VolumeMounts: []volumeMount{},
	}
	delete(view.Metadata, access.OptionsKey)
	for _, mount := range session.Volumes {
		view.VolumeMounts = append(view.VolumeMounts, volumeMount{mount.Name, mount.Path})
	}
	if !session.ExpiresAt.IsZero() {
		view.ExpiresAt = &session.ExpiresAt
		view.EndAt = slices.MinFunc([]time.Time{view.EndAt, session.ExpiresAt}, time.Time.Compare)
	}
	return view
}

// startOf is no finer than JavaScript's dates, so that it can come back as a filter.
func startOf(session *protocol.Session) time.Time {
	return session.CreatedAt.Truncate(time.Millisecond)
}

type lifecycle struct {
	AutoResume bool   `json:"autoResume"`
	OnTimeout  string `json:"onTimeout"`
}

func (s sandboxes) get(c echo.Context, box sandbox) error {
	detail := struct {
		summary
		AllowInternetAccess bool      `json:"allowInternetAccess"`
		Network             network   `json:"network"`
		Lifecycle           lifecycle `json:"lifecycle"`
	}{s.summarise(c, box.Session), !box.options.NoInternet, networkOf(box), lifecycle{box.options.AutoResume, "pause"}}
	if box.OnAwakeLimit == protocol.OnAwakeLimitDelete {
		detail.Lifecycle.OnTimeout = "kill"
	}
	return frontend.Answer(c, http.StatusOK, detail, nil)
}

func kill(c echo.Context, box sandbox) error {
	return wire.Done(c, box.caller.DeleteSession(c.Request().Context(), box.ID))
}

func idempotencyKey(c echo.Context) string { return c.Request().Header.Get("Idempotency-Key") }

// isFalse reports whether a flag that is true unless given was turned off.
func isFalse(flag *bool) bool { return flag != nil && !*flag }
