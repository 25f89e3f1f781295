package egress

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func endsHead(head []byte) bool {
	return bytes.HasSuffix(head, []byte("\n\r\n")) || bytes.HasSuffix(head, []byte("\n\n"))
}

// request passes on the rest of the HTTP/1 request that head begins, and reports whether it asks for another protocol.
func (i *inspector) request(head []byte, passed int) (switches bool, err error) {
	for !endsHead(head) {
		piece, err := i.in.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return false, err
		}
		head = append(head, piece...)
		if len(head) > maxHeadBytes {
			return false, unreadable("HTTP request")
		}
	}
	request, hosts, ok := parseHead(head)
	if !ok {
		return false, unreadable("HTTP request")
	}
	for _, host := range hosts {
		if err := i.check("HTTP host", host); err != nil {
			return false, err
		}
	}
	if _, err := i.out.Write(head[passed:]); err != nil {
		return false, err
	}
	if request.ContentLength < 0 {
		err = i.chunks()
	} else {
		_, err = io.CopyN(i.out, i.in, request.ContentLength)
	}
	return request.Method == http.MethodConnect || request.Header.Get("Upgrade") != "", err
}

// parseHead returns a request and every host that it names, unless a server could read it in another way.
func parseHead(head []byte) (request *http.Request, hosts []string, ok bool) {
	request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	folded := bytes.Contains(head, []byte("\n ")) || bytes.Contains(head, []byte("\n\t"))
	if err != nil || request.URL.Opaque != "" || folded {
		return nil, nil, false
	}
	// ReadRequest drops the fields that it has acted on.
	_, rest, _ := bytes.Cut(head, []byte("\n"))
	fields, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(rest))).ReadMIMEHeader()
	hasLength := fields["Content-Length"] != nil || request.ContentLength >= 0
	if err != nil || fields["Transfer-Encoding"] != nil && hasLength {
		return nil, nil, false
	}
	for name := range fields {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, nil, false
		}
	}
	hosts = append(fields["Host"], request.URL.Host)
	return request, slices.DeleteFunc(hosts, func(host string) bool { return host == "" }), true
}

var (
	chunkStart = regexp.MustCompile(`^([0-9A-Fa-f]{1,15})[ \t]*(;[^\r\n]*)?\r\n$`)
	chunkEnd   = regexp.MustCompile(`^\r\n$`)
	trailer    = regexp.MustCompile(`^([\w-]+:[^\r\n]*)?\r\n$`)
)

// chunks passes on a chunked body.
func (i *inspector) chunks() error {
	for {
		digits, err := i.line(chunkStart)
		if err != nil {
			return err
		}
		size, _ := strconv.ParseInt(digits, 16, 64) // 15 digits fit
		if size == 0 {
			break
		}
		if _, err := io.CopyN(i.out, i.in, size); err != nil {
			return err
		}
		if _, err := i.line(chunkEnd); err != nil {
			return err
		}
	}
	for {
		if field, err := i.line(trailer); field == "" || err != nil {
			return err
		}
	}
}

// line passes on a line of that form, and returns its first group.
func (i *inspector) line(form *regexp.Regexp) (string, error) {
	line, err := i.in.ReadSlice('\n')
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
		return "", err
	}
	groups := form.FindStringSubmatch(string(line))
	if groups == nil {
		return "", unreadable("HTTP request")
	}
	_, err = i.out.Write(line)
	return append(groups, "")[1], err
}

const http2Line = "PRI * HTTP/2.0\r\n"

// http2 passes on HTTP/2 without TLS, as gRPC may use, from after the first line of its preface.
func (i *inspector) http2(passed int) error {
	const maxFrameBytes = 1 << 20
	held := bytes.NewBufferString(http2Line[passed:])
	in := &boundedReader{Reader: io.TeeReader(i.in, held), left: len(http2.ClientPreface)}
	if _, err := io.CopyN(io.Discard, in, int64(len(http2.ClientPreface)-len(http2Line))); err != nil {
		return err
	}
	frames := http2.NewFramer(io.Discard, in)
	frames.SetMaxReadFrameSize(maxFrameBytes)
	frames.MaxHeaderListSize = maxHeadBytes
	frames.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	frames.ReadMetaHeaders.SetAllowedMaxDynamicTableSize(maxHeadBytes)
	for {
		if _, err := held.WriteTo(i.out); err != nil {
			return err
		}
		in.left = maxFrameBytes + maxHeadBytes
		frame, err := frames.ReadFrame()
		if in.err != nil {
			return in.err
		}
		headers, _ := frame.(*http2.MetaHeadersFrame)
		if err != nil || headers != nil && headers.Truncated {
			return unreadable("HTTP/2 request")
		}
		if headers == nil {
			continue
		}
		for _, field := range headers.Fields {
			if field.Name != ":authority" && field.Name != "host" {
				continue
			}
			if err := i.check("HTTP host", field.Value); err != nil {
				return err
			}
		}
	}
}

// boundedReader ends a header block that is continued for ever, and remembers why reading stopped.
type boundedReader struct {
	io.Reader
	left int
	err  error
}

func (r *boundedReader) Read(p []byte) (n int, err error) {
	if len(p) > r.left {
		r.err = unreadable("HTTP/2 request")
		return 0, r.err
	}
	n, r.err = r.Reader.Read(p)
	r.left -= n
	return n, r.err
}
