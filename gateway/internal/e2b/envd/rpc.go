package envd

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"mime"
	"net/http"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// maxMessageBytes bounds one message of a client's, in which input is base64.
const maxMessageBytes = 8 << 20

// service is a set of procedures in the Connect protocol, whose paths share a prefix.
type service struct {
	routes wire.Routes
	gate   *access.Gate
	prefix string
}

// call is one request for a procedure.
type call struct {
	access.Sandbox
	echo   echo.Context
	routes wire.Routes
	// user is empty for the template's own.
	user string
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func (c *call) files() backend.Files { return filesOf(c.Sandbox, c.user) }

// none is a message with no fields.
type none struct{}

var options = connect.WithHandlerOptions(
	connect.WithCodec(jsonCodec{"json"}),
	connect.WithCodec(jsonCodec{"json; charset=utf-8"}),
	connect.WithReadMaxBytes(maxMessageBytes),
	connect.WithCompressMinBytes(math.MaxInt),
)

func addUnary[In, Out any](s service, name string, handle func(context.Context, *call, *In) (*Out, error)) {
	serve := func(ctx context.Context, in *In) (*Out, error) {
		c := callOf(ctx)
		out, err := handle(ctx, c, in)
		return out, c.explain(ctx, err)
	}
	s.add(name, s.admit(connect.NewUnaryHandlerSimple(s.prefix+name, serve, options)))
}

func addStream[In, Out any](s service, name string, handle func(context.Context, *call, *In, func(*Out) error) error) {
	serve := func(ctx context.Context, in *In, stream *connect.ServerStream[Out]) error {
		c := callOf(ctx)
		c.echo.Response().Header().Set("X-Accel-Buffering", "no")
		return c.explain(ctx, handle(ctx, c, in, stream.Send))
	}
	s.add(name, s.admit(connect.NewServerStreamHandlerSimple(s.prefix+name, serve, options)))
}

func addClientStream[In any](
	s service, name string, handle func(context.Context, *call, *connect.ClientStream[In]) error,
) {
	serve := func(ctx context.Context, stream *connect.ClientStream[In]) (*none, error) {
		c := callOf(ctx)
		return &none{}, c.explain(ctx, handle(ctx, c, stream))
	}
	handler := s.admit(connect.NewClientStreamHandlerSimple(s.prefix+name, serve, options))
	s.add(name, func(e echo.Context) error {
		e.Response().Header().Set("Connection", "close") // or a refusal would wait for the stream to end
		return handler(e)
	})
}

func (s service) add(name string, handler echo.HandlerFunc) {
	s.routes.Serve(http.MethodPost, s.prefix+name, handler)
}

// admit passes on the requests that may use a sandbox, each with its call.
func (s service) admit(handler http.Handler) echo.HandlerFunc {
	return s.gate.Sandboxed(func(e echo.Context, sandbox access.Sandbox) error {
		mediaType, _, _ := mime.ParseMediaType(e.Request().Header.Get("Content-Type"))
		if mediaType != "application/json" && mediaType != "application/connect+json" {
			return wire.Errorf(http.StatusUnsupportedMediaType, "Berth speaks the Connect protocol with JSON only")
		}
		user, _, _ := e.Request().BasicAuth()
		c := &call{Sandbox: sandbox, echo: e, routes: s.routes, user: user}
		request := e.Request().WithContext(context.WithValue(e.Request().Context(), callKey{}, c))
		request.Body = io.NopCloser(frontend.NewUpload(e))
		handler.ServeHTTP(e.Response(), request)
		return nil
	})
}

// jsonCodec writes plain structs as protobuf's JSON has them. It refuses a field that it would have to ignore.
type jsonCodec struct{ name string }

func (c jsonCodec) Name() string { return c.name }

func (jsonCodec) Marshal(message any) ([]byte, error) { return json.Marshal(message) }

func (jsonCodec) Unmarshal(data []byte, message any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(message); err != nil {
		return protocol.ErrInvalidRequest.Errorf("the message cannot be read: %.200v", err)
	}
	return nil
}
