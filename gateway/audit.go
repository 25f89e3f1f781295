package gateway

import (
	"context"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/protocol"
)

// followAudit ends with the gateway: the stream never ends by itself, and its reader can resume at another.
func (s *server) followAudit(c echo.Context) error {
	ctx, cancel := context.WithCancelCause(c.Request().Context())
	defer cancel(nil)
	defer context.AfterFunc(s.stopping, func() { cancel(errShuttingDown) })()
	defer c.SetRequest(c.Request()) // an error is explained only while its request's context lasts
	c.SetRequest(c.Request().WithContext(ctx))
	return s.forward(protocol.OpFollowAudit)(c)
}
