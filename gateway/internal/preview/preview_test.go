package preview

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
)

func TestSilentGuestIsBoundedInTimeAndRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := backend.Environment{TokenKey: []byte("key"), Log: slog.New(slog.DiscardHandler)}
		p := New(DefaultConfig(), &backend.Backend{Environment: env})
		p.transport = newTransport(func(context.Context, string, string) (net.Conn, error) {
			ours, guests := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, guests) }()
			return ours, nil
		})
		p.requests.limit.Places = 1
		visit := func(session string) string {
			link, err := p.sign(httptest.NewRequest(http.MethodGet, "/", nil), Link{
				Session: session, Port: 80, ExpiresAt: time.Now().Add(time.Hour),
			})
			if err != nil {
				t.Error(err)
			}
			answer := httptest.NewRecorder()
			c := echo.New().NewContext(httptest.NewRequest(http.MethodGet, link.URL, nil), answer)
			if err := p.Divert(echo.NotFoundHandler)(c); err != nil {
				t.Error(err)
			}
			return answer.Body.String()
		}
		first := make(chan string)
		go func() { first <- visit("s_1") }()
		synctest.Wait()
		if got := visit("s_1"); !strings.Contains(got, "none came free in 30s") {
			t.Errorf("a request past the limit gets %s", got)
		}
		for _, got := range []string{visit("s_2"), <-first, visit("s_1")} {
			if !strings.Contains(got, "no byte has moved for 15m") {
				t.Errorf("a request within the limit gets %s", got)
			}
		}
	})
}

func TestDomainIsABareName(t *testing.T) {
	for domain, valid := range map[Domain]bool{
		"localhost": true, " Preview.Example.net. ": true,
		"": false, "*.example.net": false, "https://example.net": false, "example.net:443": false, "127.0.0.1": false,
		"a..b": false,
	} {
		if err := domain.Check(); (err == nil) != valid {
			t.Errorf("%q: %v", domain, err)
		}
	}
}
