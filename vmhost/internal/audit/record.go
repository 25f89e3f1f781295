package audit

import (
	"encoding/json"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
)

// burst is how many events of one kind a quiet session may have at once. It covers the packages of several
// large projects, or a source tree that is written file by file.
const burst = 10_000

// allowance is what a class of events may use. Each class stops short of the
// memory of the next, so that no flood crowds out what matters more.
type allowance struct {
	perSecond               rate.Limit
	sessionBytes, hostBytes int
}

var (
	ofGuest     = allowance{perSecond: 2, sessionBytes: 4 << 20, hostBytes: 32 << 20}
	ofCaller    = allowance{perSecond: 50, sessionBytes: 6 << 20, hostBytes: 48 << 20}
	ofLifecycle = allowance{perSecond: rate.Inf, sessionBytes: 8 << 20, hostBytes: 64 << 20}

	allowances = map[protocol.AuditKind]allowance{
		protocol.AuditLookup: ofGuest, protocol.AuditConnection: ofGuest, protocol.AuditPackage: ofGuest,
		protocol.AuditCreated: ofLifecycle, protocol.AuditState: ofLifecycle, protocol.AuditCheckpoint: ofLifecycle,
		protocol.AuditForked: ofLifecycle, protocol.AuditSnapshot: ofLifecycle, protocol.AuditCleared: ofLifecycle,
	}
)

type sessionKey struct{ tenant, session string }

// rateKey names the events that share a rate. Refusals have their own, so that nothing allowed can hide one.
type rateKey struct {
	kind    protocol.AuditKind
	refused bool
}

// queue is what one session has yet to store.
type queue struct {
	owner   cluster.Owner
	entries []entry // in the order of their ids
	held    int     // bytes of those, and of the session's in its tenant's feedQueue
	rates   map[rateKey]*rate.Limiter
	dropped int
	failed  bool // the last attempt to store
}

// idle reports whether forgetting the queue would change nothing.
func (q *queue) idle() bool {
	for _, limiter := range q.rates {
		if limiter.Tokens() < burst {
			return false
		}
	}
	return q.held == 0 && q.dropped == 0
}

// Record adds an event that has its tenant and session, and no secret. It does not block.
func (t *Trail) Record(event protocol.AuditEvent) {
	if !protocol.ValidName(event.Tenant) || !protocol.ValidName(event.Session) {
		t.env.Log.Error("an audit event names no session", "kind", event.Kind)
		return
	}
	count(event)
	allowed, listed := allowances[event.Kind]
	if !listed {
		allowed = ofCaller
	}
	if !t.withinRate(event, allowed.perSecond) {
		return
	}
	e := t.newEntry(event) // outside the lock, as patterns take time
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queueOf(event)
	if q.held+e.size > allowed.sessionBytes || t.held+e.size > allowed.hostBytes {
		q.drop()
		return
	}
	t.enqueue(q, e)
}

func (t *Trail) withinRate(event protocol.AuditEvent, perSecond rate.Limit) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queueOf(event)
	key := rateKey{event.Kind, event.Result == protocol.ResultRefused}
	if q.rates[key] == nil {
		q.rates[key] = rate.NewLimiter(perSecond, burst)
	}
	within := q.rates[key].Allow()
	if !within {
		q.drop()
	}
	return within
}

func (q *queue) drop() {
	q.dropped++
	droppedEvents.Add(1)
}

func (t *Trail) newEntry(event protocol.AuditEvent) entry {
	if event.At.IsZero() {
		event.At = time.Now()
	}
	event.At = event.At.UTC()
	e := entry{Event: t.clean(event), Owner: event.Owner, OwnerIssuer: event.OwnerIssuer}
	data, _ := json.Marshal(e) // text, numbers and a time of our own clock
	e.size = len(data) + timeDigits + markDigits
	return e
}

// queueOf needs t.mu.
func (t *Trail) queueOf(event protocol.AuditEvent) *queue {
	key := sessionKey{event.Tenant, event.Session}
	q := t.sessions[key]
	if q == nil {
		q = &queue{rates: map[rateKey]*rate.Limiter{}}
		t.sessions[key] = q
	}
	if event.Owner != "" {
		q.owner = cluster.Owner{Issuer: event.OwnerIssuer, Subject: event.Owner}
	}
	return q
}

// enqueue needs t.mu.
func (t *Trail) enqueue(q *queue, e entry) {
	t.clock = max(t.clock+1, time.Now().UnixMicro())
	e.Event.ID = stamp(t.clock) + t.hostMark
	q.entries = append(q.entries, e)
	q.held += e.size
	t.held += e.size
}

var (
	stateChanges = telemetry.NewCounter("session_state_changes_total",
		"Times that a session entered a state.", "state", "reason")
	processesEnded  = telemetry.NewCounter("processes_ended_total", "Processes that have ended.", "status")
	lookups         = telemetry.NewCounter("lookups_total", "Names that guests looked up.", "result")
	connections     = telemetry.NewCounter("connections_total", "Outbound connections of guests.", "result")
	connectionBytes = telemetry.NewCounter("connection_bytes_total", "Bytes of those connections.", "direction")
	packages        = telemetry.NewCounter("packages_total", "Packages that guests asked for.", "result")
	packageBytes    = telemetry.NewCounter("package_bytes_total", "Bytes of those packages.")
	droppedEvents   = telemetry.NewCounter("audit_events_dropped_total",
		"Audit events that were over a limit, and were not stored.")
)

func init() { droppedEvents.Add(0) } // so that a first drop shows as a rise

// count sees every event, even one that is then dropped.
func count(e protocol.AuditEvent) {
	switch e.Kind {
	case protocol.AuditState:
		stateChanges.Add(1, string(e.State), string(e.Reason))
	case protocol.AuditEnded:
		processesEnded.Add(1, string(e.Status))
	case protocol.AuditLookup:
		lookups.Add(1, e.Result)
	case protocol.AuditConnection:
		connections.Add(1, e.Result)
		connectionBytes.Add(e.BytesSent, "sent")
		connectionBytes.Add(e.BytesReceived, "received")
	case protocol.AuditPackage:
		packages.Add(1, e.Result)
		packageBytes.Add(e.Bytes)
	default:
	}
}
