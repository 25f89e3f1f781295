package preview

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"unicode"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Parse(pageSource))

// page tells of a problem, or else goes on to Next.
type page struct {
	Headline, Detail string
	Problem          *protocol.Problem
	Next             string
	Nonce            string
}

var headlines = map[protocol.Code]string{
	protocol.ErrTokenMissing:    "This preview needs its link",
	protocol.ErrTokenInvalid:    "This link does not work",
	protocol.ErrTokenExpired:    "This link has expired",
	protocol.ErrTokenRevoked:    "This link was revoked",
	protocol.ErrPortClosed:      "Nothing is listening yet",
	protocol.ErrSessionDeleted:  "This session was deleted",
	protocol.ErrSessionNotFound: "This session is gone",
	protocol.ErrSessionCrashed:  "This session has crashed",
	protocol.ErrInterrupted:     "The server did not answer",
}

// refuse answers with a page for a browser, and a problem document for anything else.
func (v *visit) refuse(w http.ResponseWriter, err error) {
	problem := protocol.AsProblem(err)
	problem.RequestID, problem.SessionID = v.id, v.link.Session
	level := slog.LevelDebug
	if problem.Code == protocol.ErrInternal {
		level = slog.LevelError
	}
	v.proxy.backend.Log.Log(v.request.Context(), level, "preview refused",
		"request", v.id, "session", v.link.Session, "error", err)
	w.Header().Set(cluster.RequestIDHeader, v.id)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if v.direct || !navigates(v.request) {
		cluster.WriteProblem(w, problem)
		return
	}
	detail := []rune(strings.ReplaceAll(problem.Detail, "`", `"`) + ".")
	detail[0] = unicode.ToUpper(detail[0])
	headline := cmp.Or(headlines[problem.Code], "This preview cannot be shown")
	page{Headline: headline, Detail: string(detail), Problem: problem}.write(w, problem.Status)
}

func (p page) write(w http.ResponseWriter, status int) {
	p.Nonce = rand.Text()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy",
		"default-src 'none'; img-src data:; style-src 'nonce-"+p.Nonce+"'; script-src 'nonce-"+p.Nonce+"'")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.WriteHeader(status)
	_ = pageTemplate.Execute(w, p) // fails only if the browser has gone
}
