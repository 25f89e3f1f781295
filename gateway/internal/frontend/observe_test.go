package frontend

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
)

func TestAClusterLogsRequestsThatShowedAToken(t *testing.T) {
	for _, c := range []struct {
		tenant   string
		embedded bool
		logged   bool
	}{{"acme", false, true}, {"", false, false}, {"acme", true, false}} {
		var log strings.Builder
		env := backend.Environment{Log: slog.New(slog.NewTextHandler(&log, nil)), Embedded: c.embedded}
		e := &Router{Echo: echo.New(), Backend: &backend.Backend{Environment: env}}
		e.Pre(e.observe, identify)
		e.GET("/v1/sessions/:id", func(request echo.Context) error {
			request.Set(tenantKey, c.tenant)
			return request.NoContent(http.StatusNoContent)
		})
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v1/sessions/s_1?path=private", nil)
		e.ServeHTTP(httptest.NewRecorder(), request)
		got := log.String()
		logged := strings.Contains(got, "tenant=acme session=s_1")
		if logged != c.logged || !c.logged && got != "" || strings.Contains(got, "private") {
			t.Errorf("%+v: the log has %q", c, got)
		}
	}
}
