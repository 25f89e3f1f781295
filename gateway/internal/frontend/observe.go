package frontend

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
)

// tenantKey is where a request's context has its tenant, once the token has been checked.
const tenantKey = "tenant"

const sessionKey = "session"

// NoteSession has the request's log and trace name a session that its path does not.
func NoteSession(c echo.Context, id string) { c.Set(sessionKey, id) }

// observe counts, traces and logs a request, without its query or its token.
func (r *Router) observe(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		began := time.Now()
		response := c.Response()
		exchange := telemetry.Track("gateway", response.Writer, c.Request())
		response.Writer = exchange
		ctx, endSpan := telemetry.StartRequest(c.Request())
		c.SetRequest(c.Request().WithContext(ctx))
		var err error
		defer func() { // since a response is broken off by a panic
			name, status := exchange.Done(c.Path())
			request, tenant, session := RequestID(c), tenantOf(c), sessionOf(c)
			level := r.Backend.RequestLevel(tenant)
			r.Backend.Log.Log(ctx, level, "request", "request", request, "tenant", tenant, "session", session,
				"method", c.Request().Method, "route", c.Path(), "status", status, "took", time.Since(began))
			telemetry.Rename(ctx, name)
			telemetry.Annotate(ctx, "berth.request", request)
			telemetry.Annotate(ctx, "berth.tenant", tenant)
			telemetry.Annotate(ctx, "berth.session", session)
			telemetry.Annotate(ctx, "berth.status", strconv.Itoa(status))
			if status < http.StatusInternalServerError {
				err = nil // the caller's mistake is no failure of the span
			}
			endSpan(err)
		}()
		err = next(c)
		if err != nil {
			c.Error(err)
		}
		return nil
	}
}

// KeepSocket has the request's hijacked connection counted as open until closed is called.
func KeepSocket(c echo.Context) (closed func()) {
	return c.Response().Writer.(*telemetry.Exchange).KeepSocket()
}

func tenantOf(c echo.Context) string {
	tenant, _ := c.Get(tenantKey).(string)
	return tenant
}

// sessionOf returns the session that a request names, or that it created.
func sessionOf(c echo.Context) string {
	noted, _ := c.Get(sessionKey).(string)
	id := cmp.Or(noted, c.Param("id"))
	if created, ok := strings.CutPrefix(c.Response().Header().Get("Location"), "/v1/sessions/"); ok && id == "" {
		id = created
	}
	if !protocol.ValidName(id) {
		return ""
	}
	return id
}
