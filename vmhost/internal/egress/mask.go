package egress

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/mask"
)

var errEncoded = errors.New("unknown content encoding")

// maskResponse masks the values in a response's header and body.
func maskResponse(values [][]byte, response *http.Response) error {
	maskHeader(values, response.Header)
	body := response.Body
	if socket, ok := body.(io.ReadWriteCloser); ok && response.StatusCode == http.StatusSwitchingProtocols {
		response.Body = struct {
			io.Reader
			io.WriteCloser
		}{&maskingReader{in: socket, values: values, eager: true}, socket}
		return nil
	}
	if body == http.NoBody {
		return nil
	}
	var plain io.Reader = body
	switch strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
	case "gzip", "x-gzip":
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return errEncoded
		}
		plain = unzipped
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
		response.ContentLength = -1
	default:
		return errEncoded
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{&maskingReader{in: plain, values: values}, body}
	return nil
}

func maskHeader(values [][]byte, header http.Header) {
	for _, texts := range header {
		for i, text := range texts {
			texts[i] = mask.Text(values, text)
		}
	}
}

// maskingReader masks values however they are split between reads.
type maskingReader struct {
	in     io.Reader
	values [][]byte
	// eager holds nothing back, since a message that ends like the start of a value may await an answer.
	// Of a value that is split, it masks what comes after the split.
	eager bool

	stream mask.Stream
	early  int // bytes that the stream still holds, and that were passed on
	ready  []byte
	err    error
}

func (r *maskingReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.in.Read(p)
		r.ready = r.stream.Write(r.values, p[:n])
		held := 0
		if r.eager || errors.Is(r.err, io.EOF) {
			ahead := r.stream
			held = ahead.Held()
			r.ready = append(r.ready, ahead.Flush(r.values)...)
		}
		r.ready = r.ready[min(r.early, len(r.ready)):]
		r.early = held
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	if len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}

// maskingWriter masks the headers of interim responses, which [maskResponse] is not shown.
type maskingWriter struct {
	http.ResponseWriter
	secrets [][]byte
}

func (w *maskingWriter) WriteHeader(status int) {
	maskHeader(w.secrets, w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w *maskingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
