package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// proxyError is a failure of the upstream proxy, in words that a guest may read.
type proxyError string

func (e proxyError) Error() string { return string(e) }

// tunnel connects through the upstream proxy.
func (d *Dialer) tunnel(ctx context.Context, to target) (net.Conn, error) {
	port := cmp.Or(d.proxy.Port(), map[string]string{"http": "80", "https": "443"}[d.proxy.Scheme])
	raw, err := d.dial(ctx, "tcp", net.JoinHostPort(d.proxy.Hostname(), port))
	if err != nil {
		return nil, d.proxyFailed(ctx, err)
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	conn := raw
	if d.proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: d.proxy.Hostname(), RootCAs: d.roots})
	}
	status, err := askProxy(conn, d.proxy.User, to)
	if !stop() {
		err = ctx.Err()
	}
	if err == nil && status/100 == 2 {
		return conn, nil
	}
	raw.Close()
	if err != nil {
		return nil, d.proxyFailed(ctx, err)
	}
	return nil, proxyError(fmt.Sprintf("the upstream proxy answered %d %s", status, http.StatusText(status)))
}

func (d *Dialer) proxyFailed(ctx context.Context, err error) error {
	if !errors.Is(ctx.Err(), context.Canceled) {
		d.log.Warn("the upstream proxy failed", "proxy", d.proxy.Host, "error", err)
	}
	return proxyError("the upstream proxy does not answer")
}

// askProxy sends CONNECT, and reads no further than the head of the answer, since the server may speak first.
func askProxy(conn net.Conn, user *url.Userinfo, to target) (status int, err error) {
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(),
		Header: http.Header{"User-Agent": {"berth"}},
	}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+basic(user.Username(), password))
	}
	if err := request.Write(conn); err != nil {
		return 0, err
	}
	var head []byte
	for next := make([]byte, 1); !endsHead(head); head = append(head, next[0]) {
		if len(head) > maxHeadBytes {
			return 0, errors.New("its answer is too long")
		}
		if _, err := io.ReadFull(conn, next); err != nil {
			return 0, err
		}
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, nil
}

// localName reports whether a name can only mean something inside a network. A proxy is not asked for one unchecked.
func localName(name string) bool {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case name, "localhost", "localdomain", "local", "internal", "arpa":
		return true
	}
	return false
}
