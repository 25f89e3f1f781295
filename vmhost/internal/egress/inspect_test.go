package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/berth-sh/berth/protocol"
)

func clientHello(name string) string {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	record := make([]byte, 16<<10)
	return string(record[:must(far.Read(record))])
}

// inRecords splits one TLS record into records of three bytes.
func inRecords(record string) (records string) {
	for rest := record[5:]; rest != ""; rest = rest[min(3, len(rest)):] {
		records += record[:3] + string([]byte{0, byte(min(3, len(rest)))}) + rest[:min(3, len(rest))]
	}
	return records
}

func get(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }

func overHTTP2(hosts ...string) string {
	out, block := bytes.NewBufferString(http2.ClientPreface), new(bytes.Buffer)
	frames, fields := http2.NewFramer(out, nil), hpack.NewEncoder(block)
	_ = frames.WriteSettings()
	for i, host := range hosts {
		block.Reset()
		_ = fields.WriteField(hpack.HeaderField{Name: ":authority", Value: host})
		_ = frames.WriteHeaders(http2.HeadersFrameParam{
			StreamID: uint32(2*i + 1), BlockFragment: block.Bytes(), EndHeaders: true,
		})
		_ = frames.WriteData(uint32(2*i+1), true, []byte("data"))
	}
	return out.String()
}

// inspected returns what reaches a.test, both of a guest that writes all at once and of one that writes byte by byte.
func inspected(sends string, each func(got string, err error)) {
	c := &connection{to: target{name: "a.test", port: 8443}, route: direct}
	for _, in := range []io.Reader{strings.NewReader(sends), iotest.OneByteReader(strings.NewReader(sends))} {
		var out strings.Builder
		err := inspect(&out, in, c.to.port, c.checkName)
		each(out.String(), err)
	}
}

const (
	post    = "POST / HTTP/1.1\r\nHost: a.test\r\n"
	chunked = post + "Transfer-Encoding: chunked\r\n\r\n"
	upgrade = "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
)

func TestRightNamesAndOtherProtocolsPassUnchanged(t *testing.T) {
	for name, sends := range map[string]string{
		"nothing":             "",
		"TLS":                 clientHello("A.test") + "\x17\x03\x03 and so on",
		"TLS in many records": inRecords(clientHello("a.test")) + "more",
		"TLS without a name":  clientHello(""),
		"kept alive": get("a.test") + "\r\n" + get("A.TEST.:8443") +
			"GET http://a.test/ HTTP/1.1\nhost:a.test\n\n",
		"HTTP/1.0":            "GET / HTTP/1.0\r\n\r\n",
		"a request as a body": post + "Content-Length: 32\r\n\r\n" + get("b.test") + get("a.test"),
		"chunks":              chunked + "20;x=y\r\n" + get("b.test") + "\r\n0\r\nSum: 1\r\n\r\n" + get("a.test"),
		"WebSocket":           upgrade + "\x81\x05hello\n" + get("b.test"),
		"HTTP/2":              overHTTP2("a.test:8443", "a.test:8443"),
		"ssh":                 "SSH-2.0-OpenSSH_9.2\r\n\x00\x00\x01",
		"STARTTLS":            "EHLO me\r\nSTARTTLS\r\n" + clientHello("a.test"),
		"PostgreSQL":          "\x00\x00\x00\x08\x04\xd2\x16\x2f" + clientHello("a.test"),
		"MySQL":               "\x16\x00\x00\x01 a packet of 22 bytes",
		"MongoDB":             "\x16\x03\x00\x00\x01\x00\x00\x00",
		"Redis":               "GET key\r\n",
		"a long line":         "SET key " + strings.Repeat("x", 2*maxHeadBytes) + "\r\n",
	} {
		inspected(sends, func(got string, err error) {
			if err != nil || got != sends {
				t.Errorf("%s: %v; %.200q became %.200q", name, err, sends, got)
			}
		})
	}
}

func TestWrongAndUnreadableNamesAreRefused(t *testing.T) {
	for name, sends := range map[string]string{
		"TLS":                  clientHello("b.test"),
		"TLS in many records":  inRecords(clientHello("b.test")),
		"TLS after an alert":   "\x15\x03\x01\x00\x02\x01\x5a" + clientHello("b.test"),
		"TLS after no bytes":   "\x16\x03\x01\x00\x00" + clientHello("b.test"),
		"TLS after CONNECT":    "CONNECT a.test:443 HTTP/1.1\r\n\r\n" + clientHello("b.test"),
		"Host":                 get("b.test"),
		"a longer name":        get("a.test.b.test"),
		"after empty lines":    "\r\n\n" + get("b.test"),
		"a second request":     get("a.test") + get("b.test"),
		"after a body":         post + "Content-Length: 2\r\n\r\nhi" + get("b.test"),
		"after chunks":         chunked + "2\r\nhi\r\n0\r\n\r\n" + get("b.test"),
		"a declined upgrade":   upgrade + get("b.test"),
		"after noise":          get("a.test") + "\x00\r\n" + get("b.test"),
		"an absolute target":   "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"Host beside a target": "GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n",
		"CONNECT":              "CONNECT b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"two Hosts":            post + "Host: b.test\r\n\r\n",
		"a spaced Host":        post + "Host : b.test\r\n\r\n",
		"a folded Host":        post + "X: y\r\n Host: b.test\r\n\r\n",
		"a lax request line":   " get\t/  http/1.1\r\nHost: b.test\r\n\r\n",
		"two lengths": post + "Content-Length: 37\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" +
			get("a.test"),
		"a lax chunk":   chunked + "0\n\n" + get("b.test"),
		"a huge head":   post + strings.Repeat("X: y\r\n", maxHeadBytes/6) + "\r\n",
		"a huge target": "GET /" + strings.Repeat("x", 2*maxHeadBytes) + " HTTP/1.1\r\nHost: b.test\r\n\r\n",
		"HTTP/2":        overHTTP2("a.test", "b.test"),
	} {
		inspected(sends, func(got string, err error) {
			// Of a request that trickles in, the first line may pass, but never its end.
			whole := got == sends || strings.Contains(got, "b.test") && strings.HasSuffix(got, "\n")
			if !errors.Is(err, protocol.ErrNetworkDenied) || whole {
				t.Errorf("%s: %v; passed on %.200q", name, err, got)
			}
		})
	}
}
