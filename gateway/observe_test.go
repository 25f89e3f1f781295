package gateway

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"
)

func TestAClusterLogsRequestsThatShowedAToken(t *testing.T) {
	for _, c := range []struct {
		tenant           string
		embedded, logged bool
	}{{"acme", false, true}, {"", false, false}, {"acme", true, false}} {
		var log strings.Builder
		s, e := &server{log: slog.New(slog.NewTextHandler(&log, nil)), embedded: c.embedded}, echo.New()
		e.Pre(s.observe, s.identify)
		e.GET("/v1/sessions/:id", func(request echo.Context) error {
			request.Set(tenantKey, c.tenant)
			return request.NoContent(http.StatusNoContent)
		})
		e.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v1/sessions/s_1?path=private", nil))
		if got := log.String(); strings.Contains(got, "tenant=acme session=s_1") != c.logged || !c.logged && got != "" || strings.Contains(got, "private") {
			t.Errorf("%+v: the log has %q", c, got)
		}
	}
}
