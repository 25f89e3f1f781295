package preview

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/berth-sh/berth/protocol/cluster"
)

func TestWhatARequestIsFor(t *testing.T) {
	socket := http.Header{"Upgrade": {"websocket"}}
	events := http.Header{"Accept": {"text/event-stream"}}
	for _, c := range []struct {
		path   string
		header http.Header
		want   cluster.PortUse
	}{
		{"/", nil, cluster.PortPlain},
		{"/_next/hmr", nil, cluster.PortPlain},
		{"/chat", socket, cluster.PortStream},
		{"/events", events, cluster.PortStream},
		{"/", http.Header{"Upgrade": {"websocket"}, "Sec-Websocket-Protocol": {"vite-hmr"}}, cluster.PortHotReload},
		{"/base/_next/hmr?id=1", socket, cluster.PortHotReload},
		{"/__webpack_hmr", events, cluster.PortHotReload},
	} {
		r := httptest.NewRequest(http.MethodGet, c.path, nil)
		r.Header = c.header
		if got := useOf(r); got != c.want {
			t.Errorf("%s with %v is for %q, want %q", c.path, c.header, got, c.want)
		}
	}
}
