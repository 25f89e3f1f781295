//go:build linux

// Package api serves a vmhost's sessions to gateways. The routes are the public
// ones, from [protocol.Operations]; the gateway has checked the token, and this
// package checks that its principal has what the operation needs.
package api

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/build"
	"github.com/berth-sh/berth/vmhost/internal/host"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// Parts is what a host serves beside its sessions.
type Parts struct {
	Templates *template.Library
	Volumes   *volume.Store
	Trail     *audit.Trail
	// Drain has the host store its sessions and stop, as on SIGTERM. It does not wait.
	Drain func()
}

// Server is an [http.Handler].
type Server struct {
	Parts
	host     *host.Host
	builder  *build.Builder
	key      []byte
	log      *slog.Logger
	routes   *http.ServeMux
	handling sync.WaitGroup
}

// request is one call from a gateway. Its session and process are set where the route names them.
type request struct {
	*http.Request
	*Server
	w         http.ResponseWriter
	log       *slog.Logger
	op        *protocol.Operation
	principal cluster.Principal
	access    protocol.Access
	session   *session.Session
	process   *process.Process
}

// New returns a server for gateways that hold the cluster key.
func New(host *host.Host, parts Parts, key []byte, log *slog.Logger) *Server {
	s := &Server{Parts: parts, host: host, key: key, log: log, routes: http.NewServeMux()}
	s.builder = build.New(s.host, s.Templates)
	for op := range handlers {
		serve := func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, op) }
		s.routes.HandleFunc(op.Method+" "+op.Pattern, serve)
	}
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.handling.Add(1)
	defer s.handling.Done()
	telemetry.Measure("vmhost", s.routes).ServeHTTP(w, r)
}

// Wait returns when every request has been answered, sockets included. No more may arrive.
func (s *Server) Wait() { s.handling.Wait() }

func (s *Server) serve(w http.ResponseWriter, r *http.Request, op *protocol.Operation) {
	principal, err := cluster.Admit(s.key, r)
	if err != nil {
		s.log.Warn("refused a request that is not from a gateway of this cluster", "from", r.RemoteAddr, "error", err)
		http.Error(w, "only a gateway with the cluster key may call a vmhost", cluster.StatusRefusedTicket)
		return
	}
	requestID := r.Header.Get(cluster.RequestIDHeader)
	log := s.log.With("request", requestID, "tenant", principal.Tenant, "session", r.PathValue("id"))
	ctx, endSpan := telemetry.Start(telemetry.Extract(r.Context(), r.Header), "vmhost "+r.Pattern)
	defer func() { endSpan(err) }()
	ctx = audit.WithCaller(ctx, principal.Owner, requestID)
	call := &request{Request: r.WithContext(ctx), w: w, log: log, Server: s, op: op, principal: principal}
	err = call.dispatch()
	switch {
	case err == nil:
	case errors.Is(err, cluster.ErrMoved):
		w.WriteHeader(http.StatusMisdirectedRequest)
	default:
		cluster.Refuse(w, r, call.explain(err))
	}
}

// explain returns what the caller is told of err, and logs what it is not told.
func (r *request) explain(err error) *protocol.Problem {
	problem := protocol.AsProblem(err)
	problem.SessionID, problem.RequestID = r.PathValue("id"), r.Header.Get(cluster.RequestIDHeader)
	expected := problem.Code == protocol.ErrNoCapacity || errors.Is(err, context.Canceled)
	if problem.Status >= http.StatusInternalServerError && !expected {
		r.log.Error("request failed", "route", r.Pattern, "error", r.redact(err.Error()))
	}
	problem.Detail = r.redact(problem.Detail)
	if r.session != nil && slices.Contains(policyRefusals, problem.Code) {
		event := protocol.AuditEvent{Kind: protocol.AuditRefused, Code: problem.Code, Detail: problem.Detail}
		r.session.Audit.Record(r.Context(), event)
	}
	return problem
}

// policyRefusals are the problems that the audit trail shows.
var policyRefusals = []protocol.Code{
	protocol.ErrForbidden, protocol.ErrLimitExceeded, protocol.ErrTooLarge, protocol.ErrNetworkDenied,
	protocol.ErrPathNotAllowed, protocol.ErrRunningQuota, protocol.ErrStoredQuota,
}

func (r *request) redact(text string) string {
	if r.session != nil {
		text = r.session.Audit.Mask(text)
	}
	return r.Trail.Redact(text)
}

// dispatch checks what the operation needs, opens the session and the process that it names, and runs its handler.
func (r *request) dispatch() (err error) {
	if err := r.checkTenant(); err != nil {
		return err
	}
	need := r.op.Access
	// An audit trail outlasts its session, so its handler checks the access against the record.
	if need != protocol.AccessNone && r.op != protocol.OpListAudit {
		r.session, err = r.host.Open(r.Context(), r.principal, r.PathValue("id"), need)
		if err != nil {
			return err
		}
		defer r.session.Close()
		r.access, err = r.session.Authorize(r.principal, need)
		if err != nil {
			return err
		}
	}
	if err := r.principal.CheckScope(r.scopeNeeded()); err != nil {
		return err
	}
	if id := r.PathValue("pid"); id != "" {
		generation, err := r.number("generation", 0)
		if err != nil {
			return err
		}
		r.process, err = r.findProcess(r.Context(), id, int(generation))
		if err != nil {
			return err
		}
	}
	return handlers[r.op](r)
}

// scopeNeeded is the table's, except that an admin may read the settings of its own tenant.
func (r *request) scopeNeeded() protocol.Scope {
	ownTenant := r.op == protocol.OpGetTenant && r.PathValue("tenant") == r.principal.Tenant
	if ownTenant && r.principal.Has(protocol.ScopeAdmin) {
		return protocol.ScopeAdmin
	}
	return r.op.Scope
}

func (r *request) findProcess(ctx context.Context, id string, generation int) (*process.Process, error) {
	p, err := r.session.Processes.Find(ctx, id, generation)
	if err == nil && r.access == protocol.AccessWatch && !p.IsTerminal() {
		return nil, protocol.ErrForbidden.Errorf("a watch token reads terminals only")
	}
	return p, err
}
