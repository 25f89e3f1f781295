package gateway

import (
	"context"

	"github.com/labstack/echo/v4"
)

func (s *server) auditRoutes(e *echo.Echo) {
	forward := s.forward(true)
	e.GET("/v1/sessions/:id/audit", forward)
	// The stream never ends by itself, and its reader can resume at another gateway.
	e.GET("/v1/events", func(c echo.Context) error {
		ctx, cancel := context.WithCancelCause(c.Request().Context())
		defer cancel(nil)
		defer context.AfterFunc(s.stopping, func() { cancel(errShuttingDown) })()
		defer c.SetRequest(c.Request()) // an error is explained only while its request's context lasts
		c.SetRequest(c.Request().WithContext(ctx))
		return forward(c)
	})
}
