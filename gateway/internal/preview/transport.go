package preview

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	maxHeaderBytes = 64 << 10 // of a guest's answer
	// maxPooled bounds the connections that one link's plain reads share. More reads wait their turn.
	maxPooled = 64
	// poolTimeout is long enough for the burst of a page load, and shorter than servers keep a connection.
	poolTimeout = 2 * time.Second
	// dialTimeout includes waking the session.
	dialTimeout = 5 * time.Minute
)

type visitKey struct{}

// transport reuses connections only for requests that can be sent again. A
// pause may have ended a connection that seems fine, and then they are.
type transport struct{ pooled, single *http.Transport }

func newTransport(dial func(context.Context, string, string) (net.Conn, error)) transport {
	single := &http.Transport{DialContext: dial, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes}
	pooled := single.Clone()
	pooled.MaxConnsPerHost, pooled.MaxIdleConnsPerHost = maxPooled, maxPooled
	pooled.IdleConnTimeout = poolTimeout
	single.DisableKeepAlives = true
	return transport{pooled, single}
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	repeatable := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Body == nil
	if repeatable && r.Context().Value(visitKey{}).(*visit).use == cluster.PortPlain {
		return t.pooled.RoundTrip(r)
	}
	return t.single.RoundTrip(r)
}

// poolName stands for a host name, so that only links that allow just the same share connections.
func poolName(link Link) string {
	link.ExpiresAt = time.Time{}
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%#v", link)))
}

func dialGuest(ctx context.Context, _, _ string) (net.Conn, error) {
	v := ctx.Value(visitKey{}).(*visit)
	late := protocol.ErrUnavailable.Errorf("the session did not wake within %s", dialTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, late)
	defer cancel()
	conn, err := v.caller().DialPort(ctx, v.link.Session, v.link.Port, v.use)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", protocol.AsProblem(err), err)
	}
	return asyncCloseConn{conn}, nil
}

// asyncCloseConn does not wait for its closing, which takes seconds if the host is
// stuck: the transport closes connections under a lock that all previews share.
type asyncCloseConn struct{ net.Conn }

func (c asyncCloseConn) Close() error {
	go c.Conn.Close()
	return nil
}
