package hosts

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/certs"
)

const dialTimeout = 3 * time.Second

var errOneSidedTLS = errors.New("only one of the two speaks TLS, so they are of different releases")

// newTransport speaks only TLS if it has a link, whatever a host's listing says, and otherwise none.
func newTransport(link certs.Link) *http.Transport {
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errOneSidedTLS }
	t := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
		DialTLSContext:        refuse,
		MaxIdleConnsPerHost:   64,
		IdleConnTimeout:       30 * time.Second,
		ExpectContinueTimeout: time.Hour,
		DisableCompression:    true,
	}
	if link != nil {
		t.DialContext = refuse
		t.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := link.Dial(ctx, network, address)
			if err != nil { // a failed handshake has sent no more of the request than a failed dial
				return nil, &net.OpError{Op: "dial", Net: network, Err: err}
			}
			return conn, nil
		}
	}
	return t
}

// distrusted reports whether either end has refused the other's certificate, or lack of one.
func distrusted(err error) bool {
	_, refusedHere := errors.AsType[*tls.CertificateVerificationError](err)
	failure, ok := errors.AsType[*net.OpError](err)
	return refusedHere || ok && failure.Op == "remote error" || errors.Is(err, errOneSidedTLS)
}
