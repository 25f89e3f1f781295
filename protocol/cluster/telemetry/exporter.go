package telemetry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

const tracesPath = "/v1/traces"

// exporter sends spans as OTLP's JSON. OpenTelemetry's own exporter for HTTP brings all of gRPC with it.
type exporter struct {
	url     string
	headers map[string]string
	client  *http.Client
}

func newExporter(config Config) *exporter {
	address, _ := url.Parse(string(config.Endpoint)) // the settings have checked it
	address.Path = strings.TrimSuffix(strings.TrimRight(address.Path, "/"), tracesPath) + tracesPath
	return &exporter{url: address.String(), headers: config.Headers, client: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment},
		// The headers may hold a key, which is for this collector only.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

type object = map[string]any

// ExportSpans is given at least one span, all of one resource, and a deadline.
func (e *exporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	encoded := make([]object, len(spans))
	for i, span := range spans {
		encoded[i] = encodeSpan(span)
	}
	body, err := json.Marshal(object{"resourceSpans": []object{{
		"resource":   object{"attributes": encodeAttributes(spans[0].Resource().Attributes())},
		"scopeSpans": []object{{"scope": object{"name": scope}, "spans": encoded}},
	}}})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	for name, value := range e.headers {
		request.Header.Set(name, value)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := e.client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which is a secret
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the collector answered %d", response.StatusCode)
	}
	return nil
}

func (e *exporter) Shutdown(context.Context) error {
	e.client.CloseIdleConnections()
	return nil
}

func encodeSpan(span sdk.ReadOnlySpan) object {
	const statusError = 2
	encoded := object{
		"traceId": span.SpanContext().TraceID().String(), "spanId": span.SpanContext().SpanID().String(),
		"name": span.Name(), "kind": int(span.SpanKind()), "attributes": encodeAttributes(span.Attributes()),
		"startTimeUnixNano": fmt.Sprint(span.StartTime().UnixNano()),
		"endTimeUnixNano":   fmt.Sprint(span.EndTime().UnixNano()),
	}
	if span.Parent().HasSpanID() {
		encoded["parentSpanId"] = span.Parent().SpanID().String()
	}
	if status := span.Status(); status.Code == codes.Error {
		encoded["status"] = object{"code": statusError, "message": status.Description}
	}
	return encoded
}

// encodeAttributes knows only text, which is all that this package sets.
func encodeAttributes(attributes []attribute.KeyValue) []object {
	encoded := make([]object, len(attributes))
	for i, a := range attributes {
		encoded[i] = object{"key": a.Key, "value": object{"stringValue": a.Value.AsString()}}
	}
	return encoded
}
