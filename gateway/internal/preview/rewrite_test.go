package preview

import (
	"net/http"
	"testing"
)

// A cache obeys these ahead of Cache-Control, and would keep a direct answer under the gateway's own address.
func TestAGuestGivesNoOrdersToACache(t *testing.T) {
	for _, name := range []string{
		"CDN-Cache-Control", "Cloudflare-CDN-Cache-Control", "Akamai-Cache-Control", "Edge-Control",
	} {
		header := http.Header{}
		header.Set(name, "max-age=3600")
		(&visit{direct: true}).rewriteResponse(header)
		if header.Get(name) != "" || header.Get("Cache-Control") != "no-store" {
			t.Errorf("with %s, the answer has %v", name, header)
		}
	}
}
