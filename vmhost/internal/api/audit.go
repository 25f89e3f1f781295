//go:build linux

package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

const defaultAuditPageSize = 100

// auditPage asks only the record, which outlasts the session, so any host can answer.
func auditPage(r *request) error {
	id := r.PathValue("id")
	stored, err := r.host.Records.Get(r.Context(), r.principal.Tenant, id)
	if err != nil {
		return err
	}
	access := r.principal.Access(id, stored.User())
	if access == protocol.AccessNone {
		return record.NotFound(id)
	}
	if access < r.op.Access {
		return protocol.ErrForbidden.Errorf("only a session's owner or an admin may read its audit trail")
	}
	limit, err := r.pageSize(defaultAuditPageSize, protocol.MaxAuditPageSize)
	if err != nil {
		return err
	}
	kinds, err := r.auditKinds()
	if err != nil {
		return err
	}
	filter := audit.Filter{Session: id, Kinds: kinds}
	cursor := strings.TrimSpace(r.URL.Query().Get("cursor"))
	return r.ok(r.Trail.Page(r.Context(), r.principal.Tenant, filter, cursor, limit))
}

// auditKinds returns the kinds that the query names, each whole or by what comes before its dot.
func (r *request) auditKinds() (kinds []protocol.AuditKind, err error) {
	for name := range strings.SplitSeq(strings.Join(r.URL.Query()["kind"], ","), ",") {
		name = strings.TrimSpace(name)
		known := name == ""
		for _, kind := range protocol.AuditKinds {
			if strings.HasPrefix(string(kind)+".", name+".") {
				known = true
				if !slices.Contains(kinds, kind) {
					kinds = append(kinds, kind)
				}
			}
		}
		if !known {
			return nil, protocol.ErrInvalidRequest.Errorf(
				"kind must be one of %v, or the part before the dot, not %.40q", protocol.AuditKinds, name)
		}
	}
	return kinds, nil
}

func auditStream(r *request) error {
	kinds, err := r.auditKinds()
	if err != nil {
		return err
	}
	filter := audit.Filter{Kinds: kinds, Session: strings.TrimSpace(r.URL.Query().Get("session"))}
	if !r.principal.Has(protocol.ScopeAdmin) {
		filter.Owners = r.principal.Owners()
	}
	// A browser that reconnects sends the header beside its first URL.
	cursor := strings.TrimSpace(cmp.Or(r.Header.Get("Last-Event-ID"), r.URL.Query().Get("after")))
	stream, err := r.Trail.Follow(r.Context(), r.principal.Tenant, filter, cursor)
	if err != nil {
		return err
	}
	defer stream.Close()
	r.w.Header().Set("Content-Type", "text/event-stream")
	r.breakOff(r.sendAuditEvents(stream))
	return nil
}

// sendAuditEvents starts with a heartbeat. Each has an id, so a reader who has had no event can resume too.
func (r *request) sendAuditEvents(stream *audit.Stream) error {
	var beat time.Time
	for {
		if time.Since(beat) >= commentEvery {
			if err := r.checkTenant(); err != nil {
				return err
			}
			beat = time.Now()
			fmt.Fprintf(r.w, ":\nid: %s\n\n", stream.Cursor())
		}
		if err := http.NewResponseController(r.w).Flush(); err != nil {
			return err
		}
		events, err := stream.Next(r.Context())
		if err != nil {
			return err
		}
		for _, event := range events {
			data, err := json.Marshal(event)
			if err != nil {
				return err
			}
			fmt.Fprintf(r.w, "id: %s\ndata: %s\n\n", event.Cursor, data)
		}
	}
}
