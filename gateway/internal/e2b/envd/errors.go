package envd

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/protocol"
)

// The SDKs look for "was not found" in the message of a call that is unavailable.
var (
	errEnded = connect.NewError(connect.CodeUnavailable,
		errors.New("the sandbox was not found: the sandbox was killed or reached its end of life"))
	errPaused = connect.NewError(connect.CodeUnavailable,
		errors.New("the sandbox was not found running: it has been paused"))
	errTimedOut = connect.NewError(connect.CodeDeadlineExceeded, errors.New("the call's timeout has passed"))
)

// codes has the problems whose status does not say enough.
var codes = map[protocol.Code]connect.Code{
	protocol.ErrProcessEnded:  connect.CodeNotFound,
	protocol.ErrUserNotFound:  connect.CodeUnauthenticated,
	protocol.ErrFileExists:    connect.CodeAlreadyExists,
	protocol.ErrNotAFile:      connect.CodeInvalidArgument,
	protocol.ErrNotAFolder:    connect.CodeInvalidArgument,
	protocol.ErrOutputTrimmed: connect.CodeDataLoss,
	protocol.ErrDiskFull:      connect.CodeFailedPrecondition,
}

var codesByStatus = map[int]connect.Code{
	http.StatusBadRequest:            connect.CodeInvalidArgument,
	http.StatusUnauthorized:          connect.CodeUnauthenticated,
	http.StatusForbidden:             connect.CodePermissionDenied,
	http.StatusNotFound:              connect.CodeNotFound,
	http.StatusConflict:              connect.CodeFailedPrecondition,
	http.StatusRequestEntityTooLarge: connect.CodeInvalidArgument,
	http.StatusUnprocessableEntity:   connect.CodeInvalidArgument,
	http.StatusTooManyRequests:       connect.CodeResourceExhausted,
	http.StatusBadGateway:            connect.CodeUnavailable,
	http.StatusServiceUnavailable:    connect.CodeUnavailable,
}

// explain returns what the client is told of how a procedure has ended.
func (c *call) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return errTimedOut
	case ctx.Err() != nil:
		return connect.NewError(connect.CodeCanceled, ctx.Err())
	case wire.IsGone(err):
		return errEnded
	}
	if explained, ok := errors.AsType[*connect.Error](err); ok {
		return explained
	}
	problem := c.routes.Problem(c.echo, err)
	code := cmp.Or(codes[problem.Code], codesByStatus[problem.Status], connect.CodeInternal)
	return connect.NewError(code, errors.New(problem.Error()))
}

// explainTransfer gives the failure of an upload or a download the status that the SDKs know it by.
func explainTransfer(err error) error {
	switch {
	case wire.IsGone(err):
		return access.ErrNotRunning
	case errors.Is(err, protocol.ErrUserNotFound):
		return wire.Errorf(http.StatusUnauthorized, "%v", err)
	case errors.Is(err, protocol.ErrNotAFile), errors.Is(err, protocol.ErrNotAFolder):
		return wire.Errorf(http.StatusBadRequest, "%v", err)
	}
	return err
}
