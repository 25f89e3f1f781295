package egress

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Transport is for requests that the host makes to an address that a tenant has named.
// It reaches no more than a guest that may connect anywhere. The caller closes its idle connections.
func (d *Dialer) Transport() *http.Transport {
	return &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: d.roots}, TLSHandshakeTimeout: dialTimeout,
		ResponseHeaderTimeout: time.Minute, MaxResponseHeaderBytes: 256 << 10,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			to, ok := parseAuthority(address)
			if !ok {
				const format = "%.80q is not a host name or a plain address with a port"
				return nil, protocol.ErrNetworkDenied.Errorf(format, address)
			}
			found, _, err := d.find(ctx, to)
			if err != nil {
				return nil, err
			}
			conn, _, err := d.connect(ctx, found)
			return conn, err
		},
	}
}
