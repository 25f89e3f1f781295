//go:build linux

package api

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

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
	find, id := r.findProcess, r.PathValue("pid")
	if cell := r.PathValue("cell"); cell != "" {
		find, id = r.session.Processes.FindCell, cell
	}
	if id != "" {
		generation, err := r.number("generation", 0)
		if err != nil {
			return err
		}
		r.process, err = find(r.Context(), id, int(generation))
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

// explain returns what the caller is told of err, and logs what it is not told.
func (r *request) explain(err error) *protocol.Problem {
	problem := protocol.AsProblem(r.host.Disk.Explain(err))
	problem.SessionID, problem.RequestID = r.PathValue("id"), r.Header.Get(cluster.RequestIDHeader)
	expected := problem.LacksRoom() || errors.Is(err, context.Canceled)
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

// number returns a query parameter that is a whole number from zero up.
func (r *request) number(name string, absent int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, protocol.ErrInvalidRequest.Errorf("%s must be a whole number from 0 up, not %.40q", name, text)
	}
	return n, nil
}

// pageSize returns the query's limit.
func (r *request) pageSize(absent, most int64) (int, error) {
	limit, err := r.number("limit", absent)
	if err != nil || limit < 1 || limit > most {
		return 0, protocol.ErrInvalidRequest.Errorf("limit must be a number from 1 to %d", most)
	}
	return int(limit), nil
}

// namePage returns the cursor and the size of a page of a list that is in order of name.
func (r *request) namePage() (cursor string, limit int, err error) {
	limit, err = r.pageSize(defaultPageSize, protocol.MaxPageSize)
	cursor = r.URL.Query().Get("cursor")
	if err != nil || cursor == "" {
		return cursor, limit, err
	}
	return cursor, limit, protocol.CheckName("cursor", cursor)
}

// flag returns a query parameter that is true or false.
func (r *request) flag(name string) (bool, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return false, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, protocol.ErrInvalidRequest.Errorf("%s must be true or false, not %.40q", name, text)
	}
	return value, nil
}

// ok answers with value, unless there is an error.
func (r *request) ok(value any, err error) error {
	if err == nil {
		cluster.WriteJSON(r.w, http.StatusOK, value)
	}
	return err
}

// created is ok for something new. Its location may be empty.
func (r *request) created(location string, value any, err error) error {
	if err != nil {
		return err
	}
	if location != "" {
		r.w.Header().Set("Location", location)
	}
	cluster.WriteJSON(r.w, http.StatusCreated, value)
	return nil
}

// done answers with no content, unless there is an error.
func (r *request) done(err error) error {
	if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// breakOff ends a response that has begun, in a way that no client takes for its end.
func (r *request) breakOff(err error) {
	r.log.Debug("response broken off", "error", err)
	_ = http.NewResponseController(r.w).Flush()
	panic(http.ErrAbortHandler)
}

// withBody gives handle the request's JSON.
func withBody[T any](handle func(*request, T) error) handler {
	return func(r *request) error {
		var body T
		if err := cluster.ReadJSON(r.Request, &body); err != nil {
			return err
		}
		return handle(r, body)
	}
}

// idempotent bounds the idempotency key of a request that makes something.
func idempotent(handle handler) handler {
	return func(r *request) error {
		if len(r.idempotencyKey()) > maxIdempotencyKey {
			return protocol.ErrInvalidRequest.Errorf("Idempotency-Key may have at most %d bytes", maxIdempotencyKey)
		}
		return handle(r)
	}
}

func (r *request) idempotencyKey() string { return r.Header.Get("Idempotency-Key") }
