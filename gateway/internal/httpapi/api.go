// Package httpapi is the front end for the HTTP API. It passes each operation of [protocol.Operations] to the
// back end as it came, and streams the answer back, so a new operation needs nothing here.
package httpapi

import (
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// Register adds the operations that are neither sockets nor another front end's.
// A wait gets a newline at each heartbeat.
func Register(r *frontend.Router, heartbeat time.Duration) {
	for _, op := range protocol.Operations {
		switch {
		case op.Needs == protocol.Needs{}, op.Body == protocol.BodySocket, op == protocol.OpCreatePreview:
		case op == protocol.OpMintToken:
			r.Handle(op, mintToken)
		case op == protocol.OpListHosts:
			r.Handle(op, listHosts)
		case op == protocol.OpDrainHost:
			r.Handle(op, drainHost)
		case op == protocol.OpStartProcess, op == protocol.OpGetProcess:
			r.Handle(op, route{op, r.Backend, heartbeat}.forwardOrWait)
		case op.Body == protocol.BodyUpload:
			r.Handle(op, route{op, r.Backend, heartbeat}.upload)
		case !op.GatewayOnly:
			r.Handle(op, route{op, r.Backend, heartbeat}.forward)
		}
	}
}

// route serves one operation that a vmhost answers.
type route struct {
	op        *protocol.Operation
	backend   *backend.Backend
	heartbeat time.Duration
}

func mintToken(c echo.Context, caller *backend.Caller) error {
	var body protocol.TokenRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	token, err := caller.MintToken(c.Request().Context(), c.Param("id"), body)
	return frontend.Answer(c, http.StatusCreated, token, err)
}

func listHosts(c echo.Context, caller *backend.Caller) error {
	list, err := caller.ListHosts(c.Request().Context())
	return frontend.Answer(c, http.StatusOK, list, err)
}

func drainHost(c echo.Context, caller *backend.Caller) error {
	host, err := caller.DrainHost(c.Request().Context(), c.Param("name"))
	return frontend.Answer(c, http.StatusAccepted, host, err)
}
