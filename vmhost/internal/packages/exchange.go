package packages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// An exchange is one request of a guest's, and its answer.
type exchange struct {
	*Handler
	w        http.ResponseWriter
	r        *http.Request
	ctx      context.Context
	registry string
	upstream *upstream // set once, before anything is fetched

	// event is filled in as things are learnt. It is recorded if a package was asked for, or anything went wrong.
	event     protocol.AuditEvent
	isPackage bool
	// begun is true once a success has been announced, after which only a broken connection can tell of a failure.
	begun bool
}

// A denial is why a request is not answered, in words for the guest's user. None has a status that
// pip or npm would retry: npm would wait over a minute before it showed the words.
type denial struct {
	status int
	result string // empty for what is not worth recording
	text   string
	// outage marks an upstream that gave no real answer, for which an old index may stand in.
	outage bool
}

func (d *denial) Error() string { return d.text }

func refused(format string, args ...any) *denial {
	return &denial{status: http.StatusForbidden, result: protocol.ResultRefused, text: fmt.Sprintf(format, args...)}
}

func failed(format string, args ...any) *denial {
	text := fmt.Sprintf(format, args...)
	return &denial{status: http.StatusFailedDependency, result: protocol.ResultFailed, text: text}
}

func missing(format string, args ...any) *denial {
	return &denial{status: http.StatusNotFound, result: protocol.ResultFailed, text: fmt.Sprintf(format, args...)}
}

func errUnreadable(name string) error {
	return failed("the registry's index of %s cannot be read", name)
}

func isMissing(err error) bool {
	d, ok := errors.AsType[*denial](err)
	return ok && d.status == http.StatusNotFound
}

// unserved answers for the parts of a registry that installs can do without.
func unserved(text string) *denial { return &denial{status: http.StatusNotFound, text: text} }

var errNoSuchPath = unserved("only package indexes and files are served here")

func (x *exchange) serve() error {
	if err := x.closed(x.registry); err != nil {
		return refused("%s", protocol.AsProblem(err).Detail)
	}
	path := x.r.URL.Path
	switch {
	case x.registry == npm && strings.HasPrefix(path, "/-/npm/v1/security/"):
		// An empty report would read as a clean one.
		return unserved("npm audit is not available: it would send the list of your packages out")
	case x.r.Method != http.MethodGet && x.r.Method != http.MethodHead:
		return refused("registries are read-only from a session")
	case len(path) > maxPathBytes:
		return errNoSuchPath
	case x.registry == apt:
		return x.serveApt(path)
	}
	x.upstream = x.cache.upstream(x.options.Tenant, x.registry, publicURLs[x.registry])
	switch x.registry {
	case pypi:
		return x.servePyPI(path)
	case golang:
		return x.serveGo(path)
	case crates:
		return x.serveCrates(path)
	}
	return x.serveNPM(path)
}

// finish records how the exchange went, and tells the guest of an error.
func (x *exchange) finish(err error) {
	if err == nil {
		if x.isPackage && x.r.Method == http.MethodGet {
			x.record(protocol.ResultAllowed, "")
		}
		return
	}
	d, ok := errors.AsType[*denial](err)
	switch {
	case ok:
	case x.ctx.Err() != nil || errors.Is(err, errGuestLeft):
		d = failed("%v", errGuestLeft)
	default:
		x.cache.log.Error("the package cache failed", "error", err)
		d = failed("the host's package cache failed; the server's log has the cause")
	}
	if d.result == protocol.ResultRefused && !x.begun {
		x.event.Source = "" // at most that of an index
	}
	if d.result != "" {
		x.record(d.result, d.text)
	}
	if x.begun {
		panic(http.ErrAbortHandler)
	}
	x.explain(d)
}

func (x *exchange) record(result, detail string) {
	x.event.Kind, x.event.Registry = protocol.AuditPackage, x.registry
	x.event.Result, x.event.Detail = result, detail
	x.options.Record(x.event)
}

var unprintable = regexp.MustCompile(`[^ -~]`)

// explain puts the words where each tool will show them.
func (x *exchange) explain(d *denial) {
	message := "Berth: " + unprintable.ReplaceAllString(d.text, "?")
	pythonIndexFailed := plainHost(x.r.Host) == pypiHost && d.status != http.StatusNotFound
	header := x.w.Header()
	header.Set("Cache-Control", "no-store")
	switch {
	case x.registry == npm:
		header.Set("Content-Type", "application/json")
		x.w.WriteHeader(d.status)
		_ = json.NewEncoder(x.w).Encode(map[string]string{"error": message}) // a guest that has left needs no answer
	case x.registry == golang || x.registry == crates:
		http.Error(x.w, message, d.status)
	case pythonIndexFailed && strings.HasPrefix(x.r.UserAgent(), "pip/"):
		// pip is silent about an index that fails. It does skip one of an unknown type, and prints that type.
		header.Set("Content-Type", "text/plain ("+message+")")
		fmt.Fprintln(x.w, message)
	case pythonIndexFailed && strings.HasPrefix(x.r.UserAgent(), "poetry/"):
		// Poetry takes an index that fails for a project with no versions. It does stop at a delay that is no number,
		// and prints that.
		header.Set("Retry-After", message)
		http.Error(x.w, message, http.StatusServiceUnavailable)
	case !x.explainInStatusLine(d.status, message):
		http.Error(x.w, message, d.status)
	}
}

// explainInStatusLine takes the connection over, since pip and apt show no more of an answer than its
// status line and net/http will only write the standard ones.
func (x *exchange) explainInStatusLine(status int, message string) bool {
	if x.r.Method != http.MethodGet {
		return false
	}
	conn, _, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return false
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nCache-Control: no-store\r\n"+
		"Connection: close\r\nContent-Length: %d\r\n\r\n%[2]s\n", status, message, len(message)+1)
	return true
}
