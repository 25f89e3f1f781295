package telemetry

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth-sh/berth/protocol"
)

// ParentHeader carries what [Parent] returns.
const ParentHeader = "Traceparent"

const scope = "berth"

// tracer is nil while no traces are sent.
var tracer atomic.Pointer[trace.Tracer]

func sendTraces(config Config, service string, log *slog.Logger) (end func(context.Context)) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot send traces", "error", err) }))
	host, _ := os.Hostname() // only a hint for people
	origin := resource.NewSchemaless(attribute.String("service.name", service), attribute.String("host.name", host))
	provider := sdk.NewTracerProvider(
		sdk.WithBatcher(newExporter(config)),
		sdk.WithSampler(sdk.ParentBased(sdk.TraceIDRatioBased(float64(config.TracePercent)/100))),
		sdk.WithResource(origin),
	)
	tracer.Store(new(provider.Tracer(scope)))
	return func(ctx context.Context) {
		tracer.Store(nil)
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}
}

// Extract returns a context whose spans continue the trace that a request's headers name, if any.
func Extract(ctx context.Context, header http.Header) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(header))
}

// Parent names the span of ctx for the next server. It is empty if there is none.
func Parent(ctx context.Context) string {
	header := http.Header{}
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
	return header.Get(ParentHeader)
}

// Start begins a span under that of ctx, and returns what ends it. Of an error
// the span keeps only the code, since its text may quote anything.
func Start(ctx context.Context, name string) (context.Context, func(error)) {
	kind := trace.SpanKindInternal
	if trace.SpanContextFromContext(ctx).IsRemote() {
		kind = trace.SpanKindServer
	}
	return start(ctx, name, kind)
}

// StartRequest is Start for a request from outside, which continues its caller's trace.
func StartRequest(r *http.Request) (context.Context, func(error)) {
	return start(Extract(r.Context(), r.Header), "request", trace.SpanKindServer)
}

func start(ctx context.Context, name string, kind trace.SpanKind) (context.Context, func(error)) {
	t := tracer.Load()
	if t == nil {
		return ctx, func(error) {}
	}
	ctx, span := (*t).Start(ctx, name, trace.WithSpanKind(kind))
	return ctx, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, string(protocol.AsProblem(err).Code))
		}
		span.End()
	}
}

// Rename names the span of ctx, once more is known.
func Rename(ctx context.Context, name string) { trace.SpanFromContext(ctx).SetName(name) }

// Annotate gives the span of ctx an attribute, unless the value is empty.
func Annotate(ctx context.Context, key, value string) {
	if value != "" {
		trace.SpanFromContext(ctx).SetAttributes(attribute.String(key, value))
	}
}
