package audit

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

// maxRefusals is how many of the latest a session shows.
const maxRefusals = 10

type callerKey struct{}

type caller struct {
	user      cluster.Owner
	requestID string
}

// WithCaller returns a context whose work is put down to a user's request. Work with no caller is the host's own.
func WithCaller(ctx context.Context, user cluster.Owner, requestID string) context.Context {
	return context.WithValue(ctx, callerKey{}, caller{user, requestID})
}

// Sink takes a recorder's events. It is a [*Trail].
type Sink interface {
	Record(protocol.AuditEvent)
	Redact(text string) string
}

// Recorder records the events of one session, with its secrets masked.
// Its lock is never held across a call, so it can be used from anywhere.
type Recorder struct {
	sink            Sink
	tenant, session string

	mu       sync.Mutex
	owner    cluster.Owner
	masks    mask.Set
	refusals []protocol.Refusal
}

func NewRecorder(sink Sink, tenant, session string) *Recorder {
	return &Recorder{sink: sink, tenant: tenant, session: session}
}

func (r *Recorder) SetOwner(owner cluster.Owner) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owner = owner
}

func (r *Recorder) SetMasks(masks mask.Set) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.masks = masks
}

func (r *Recorder) Masks() mask.Set {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.masks
}

// Mask returns text with the values of the session's secrets masked.
func (r *Recorder) Mask(text string) string { return r.Masks().Text(text) }

// Span begins a span of the context's trace, or of a new one, and returns what ends it.
func (r *Recorder) Span(ctx context.Context, name string) (end func(error)) {
	ctx, end = telemetry.Start(ctx, name)
	telemetry.Annotate(ctx, "berth.session", r.session)
	return end
}

// RecordOwn records an event that no request caused.
func (r *Recorder) RecordOwn(event protocol.AuditEvent) { r.Record(context.Background(), event) }

// Record records an event as the work of the context's caller.
func (r *Recorder) Record(ctx context.Context, event protocol.AuditEvent) {
	event.Paths = slices.Clone(event.Paths)
	texts := []*string{&event.Detail, &event.Command, &event.Name, &event.Version, &event.Path, &event.Process}
	for i := range event.Paths {
		texts = append(texts, &event.Paths[i])
	}
	for _, text := range texts {
		*text = r.Mask(*text)
	}
	by, _ := ctx.Value(callerKey{}).(caller)
	event.Tenant, event.Session = r.tenant, r.session
	event.Issuer, event.Subject, event.RequestID = by.user.Issuer, by.user.Subject, by.requestID
	event.At = time.Now().UTC()

	r.mu.Lock()
	event.OwnerIssuer, event.Owner = r.owner.Issuer, r.owner.Subject
	if event.Result == protocol.ResultRefused && event.Kind != protocol.AuditFile {
		r.refusals = withRefusal(r.refusals, r.refusalOf(event))
	}
	r.mu.Unlock()
	r.sink.Record(event)
}

// Refusals returns the latest refusals, of the earlier ones and those recorded here, with each target once.
func (r *Recorder) Refusals(earlier []protocol.Refusal) []protocol.Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, refusal := range r.refusals {
		earlier = withRefusal(earlier, refusal)
	}
	return earlier
}

func withRefusal(list []protocol.Refusal, next protocol.Refusal) []protocol.Refusal {
	list = slices.DeleteFunc(slices.Clone(list), func(r protocol.Refusal) bool { return r.Target == next.Target })
	list = append(list, next)
	return list[max(0, len(list)-maxRefusals):]
}

func (r *Recorder) refusalOf(event protocol.AuditEvent) protocol.Refusal {
	target := cmp.Or(event.Name, event.Address)
	switch {
	case event.Registry != "":
		target = strings.TrimSpace(event.Registry + ":" + target + " " + event.Version)
	case event.Port != 0:
		target = net.JoinHostPort(target, strconv.Itoa(event.Port))
	}
	shorten := func(text string, most int) string {
		text = r.sink.Redact(text)
		return strings.ToValidUTF8(text[:min(len(text), most)], "")
	}
	return protocol.Refusal{At: event.At, Target: shorten(target, 300), Detail: shorten(event.Detail, 1000)}
}
