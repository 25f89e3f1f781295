package e2b

import (
	"cmp"
	"context"
	"maps"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/builder"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

type createRequest struct {
	TemplateID      string            `json:"templateID"`
	Timeout         *seconds          `json:"timeout"`
	CPUCount        int               `json:"cpuCount"`
	MemoryMB        int               `json:"memoryMB"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	VolumeMounts    []volumeMount     `json:"volumeMounts"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	AllowInternetAccess *bool   `json:"allow_internet_access"`
	Network             network `json:"network"`
	// Every sandbox is secure: the SDKs send the token that they are given, asked for or not.
	Secure bool `json:"secure"`
	// The SDKs start the MCP gateway themselves, and fail if the template has none.
	MCP map[string]any `json:"mcp"`

	IAM                    map[string]any `json:"iam"`
	PausedRetentionSeconds *int           `json:"pausedRetentionSeconds"`
}

func (r *createRequest) check() error {
	_, reserved := r.Metadata[access.OptionsKey]
	switch {
	case len(r.IAM) > 0:
		return wire.Unsupported("workload identities (iam)", "pass credentials as variables")
	case r.PausedRetentionSeconds != nil:
		return wire.Unsupported("a retention for one sandbox", "an operator sets paused_retention for the tenant")
	case reserved:
		return protocol.ErrInvalidRequest.Errorf("metadata key %s is Berth's own; choose another", access.OptionsKey)
	case len(r.Metadata) >= protocol.MaxMetadata:
		return protocol.ErrLimitExceeded.Errorf("metadata may have %d entries", protocol.MaxMetadata-1)
	case r.AutoResume.Enabled && isFalse(r.AutoPauseMemory):
		return protocol.ErrInvalidRequest.Errorf("a sandbox that pauses without its memory cannot resume by itself")
	}
	return r.Network.check()
}

func (r *createRequest) options() access.Options {
	return access.Options{
		AutoResume: r.AutoResume.Enabled, TimeoutDropsMemory: isFalse(r.AutoPauseMemory),
		Private: isFalse(r.Network.AllowPublicTraffic), Host: r.Network.MaskRequestHost,
		NoInternet: isFalse(r.AllowInternetAccess),
	}
}

// session returns the request in Berth's terms. A sandbox stays awake until its timeout, however idle.
func (r *createRequest) session(ctx context.Context, caller *backend.Caller) (protocol.CreateRequest, error) {
	request, err := builder.Resolve(ctx, caller, r.TemplateID)
	if err != nil {
		return request, err
	}
	egress, err := r.Network.egress(ctx, caller, r.AllowInternetAccess)
	if err != nil {
		return request, err
	}
	request.Network = &protocol.Network{Allow: egress.Allow}
	request.Packages = &protocol.Packages{Mode: egress.Packages}
	request.Env = r.EnvVars
	request.Metadata = map[string]string{access.OptionsKey: r.options().String()}
	maps.Copy(request.Metadata, r.Metadata)
	request.Limits.VCPUs = cmp.Or(r.CPUCount, request.Limits.VCPUs)
	request.Limits.MemoryMiB = cmp.Or(r.MemoryMB, request.Limits.MemoryMiB)
	request.IdleTimeout = new(protocol.Duration(0))
	request.OnCrash = protocol.OnCrashRestore
	request.AwakeLimit, request.OnAwakeLimit = awakeLimit(r.Timeout.orDefault()), protocol.OnAwakeLimitDelete
	if r.AutoPause {
		request.OnAwakeLimit = protocol.OnAwakeLimitPause
	}
	for _, mount := range r.VolumeMounts {
		request.Volumes = append(request.Volumes, protocol.Mount{Name: mount.Name, Path: mount.Path})
	}
	return request, nil
}

func (s sandboxes) create(c echo.Context, caller *backend.Caller) error {
	ctx := c.Request().Context()
	var body createRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if err := body.check(); err != nil {
		return err
	}
	request, err := body.session(ctx, caller)
	if err != nil {
		return err
	}
	session, err := caller.CreateSessionOnce(ctx, request, idempotencyKey(c))
	if err != nil {
		return err
	}
	frontend.NoteSession(c, session.ID)
	reply, err := s.handOver(c, sandbox{session, body.options(), caller}, body.Timeout.orDefault())
	return frontend.Answer(c, http.StatusCreated, reply, err)
}

// handOver gives a sandbox that has just begun to run its timeout.
func (s sandboxes) handOver(c echo.Context, box sandbox, timeout protocol.Duration) (*connection, error) {
	reply, err := s.connection(c, box)
	if err == nil && timeout != box.AwakeLimit {
		change := protocol.UpdateRequest{AwakeLimit: new(awakeLimit(timeout)), TimeLeft: &timeout}
		_, err = box.caller.UpdateSession(c.Request().Context(), box.ID, change)
	}
	return reply, err
}

// forked is one of the forks that were asked for.
type forked struct {
	Sandbox *connection `json:"sandbox,omitempty"`
	Error   *wire.Error `json:"error,omitempty"`
}

func (s sandboxes) fork(c echo.Context, parent sandbox) error {
	ctx := c.Request().Context()
	var body struct {
		Timeout *seconds `json:"timeout"`
		Count   int      `json:"count"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	options := parent.options
	boots := access.Paused(parent.Session) && options.Boots(parent.Session)
	request := protocol.ForkRequest{Count: body.Count, Restart: boots}
	made, err := parent.caller.ForkSessions(ctx, parent.ID, request, idempotencyKey(c))
	if err != nil {
		return err
	}
	results := make([]forked, len(made.Sessions))
	for i := range made.Sessions {
		results[i].Sandbox, err = s.startFork(c, sandbox{&made.Sessions[i], options, parent.caller}, body.Timeout)
		if err != nil {
			// Nobody learns its id, and while it is paused no timeout would end it.
			_ = parent.caller.DeleteSession(context.WithoutCancel(ctx), made.Sessions[i].ID)
			results[i] = forked{Error: s.routes.Explain(c, err)}
		}
	}
	return frontend.Answer(c, http.StatusCreated, results, nil)
}

// startFork wakes a fork for which its parent's host had no room.
func (s sandboxes) startFork(c echo.Context, fork sandbox, timeout *seconds) (*connection, error) {
	if access.Paused(fork.Session) {
		if _, err := fork.caller.ResumeSession(c.Request().Context(), fork.ID); err != nil {
			return nil, err
		}
	}
	return s.handOver(c, fork, timeout.orDefault())
}
