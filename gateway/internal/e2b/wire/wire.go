// Package wire is what all of E2B's routes share: how they are added, and how they refuse.
package wire

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// EnvdVersion is the release of E2B's daemon whose calls are served. The SDKs choose their calls by it.
const EnvdVersion = "0.6.4"

// Routes adds routes to a gateway's router.
type Routes struct{ *frontend.Router }

// Serve adds a route whose failures are answered as an [Error]. Its path is in Echo's spelling, and must name no
// parameter "id", which the log would take for a session's.
func (r Routes) Serve(method, path string, handle echo.HandlerFunc) {
	r.Add(method, path, func(c echo.Context) error {
		// An answer may be a guest's file, which must never become a page of the gateway's.
		c.Response().Header().Set("Content-Security-Policy", "sandbox")
		err := handle(c)
		gone := errors.Is(c.Request().Context().Err(), context.Canceled)
		if err != nil && !c.Response().Committed && !gone {
			r.refuse(c, err)
		}
		return err
	})
}

func (r Routes) refuse(c echo.Context, err error) {
	refusal := r.Explain(c, err)
	if refusal.retryAfter > 0 {
		c.Response().Header().Set("Retry-After", strconv.Itoa(refusal.retryAfter))
	}
	c.Response().Header().Set("Content-Type", "application/json")
	cluster.WriteJSON(c.Response(), refusal.Code, refusal)
}

// Error is a refusal as the SDKs read it. They branch on the Code in the body, which is also the status.
type Error struct {
	Code       int    `json:"code"`
	Message    string `json:"message"`
	retryAfter int
}

func (e *Error) Error() string { return e.Message }

// Errorf returns a refusal with exactly this status and message.
func Errorf(status int, format string, args ...any) *Error {
	return &Error{Code: status, Message: fmt.Sprintf(format, args...)}
}

// Unsupported refuses something that E2B does and Berth does not. instead says what to do.
func Unsupported(what, instead string) *Error {
	return Errorf(http.StatusNotImplemented, "Berth does not support %s; %s", what, instead)
}

// statuses has those of Berth's that the SDKs would misread. To them, 502 says that a sandbox is not running.
var statuses = map[int]int{
	http.StatusGone:                http.StatusNotFound,
	http.StatusUnprocessableEntity: http.StatusBadRequest,
	http.StatusBadGateway:          http.StatusServiceUnavailable,
}

// Explain returns what the caller is told of err, and logs a failure of the gateway's own.
func (r Routes) Explain(c echo.Context, err error) *Error {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	problem := r.Problem(c, err)
	status := problem.Status
	if other, ok := statuses[status]; ok {
		status = other
	}
	if problem.Code == protocol.ErrDiskFull {
		status = http.StatusInsufficientStorage
	}
	return &Error{Code: status, Message: problem.Error(), retryAfter: problem.RetryAfter}
}

// IsGone reports whether err says that a session does not exist, or no longer does.
func IsGone(err error) bool {
	return errors.Is(err, protocol.ErrSessionNotFound) || errors.Is(err, protocol.ErrSessionDeleted)
}

// Done answers with no content, unless there is an error.
func Done(c echo.Context, err error) error {
	if err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}
