package e2b

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/builder"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

const (
	// maxScanned bounds the sessions, with the metadata asked for, that one request looks through.
	maxScanned = 10_000
)

var errTooManyToList = protocol.ErrLimitExceeded.Errorf(
	"this list looks through at most %d sessions; filter by metadata, or page from the newest", maxScanned)

func answerPage(c echo.Context, list any, next string) error {
	if next != "" {
		wire.SetNextToken(c, next)
	}
	return frontend.Answer(c, http.StatusOK, list, nil)
}

// filter is what a list asks of its sandboxes.
type filter struct {
	metadata     map[string]string
	states       []string
	template     string
	startedAfter time.Time
}

func readFilter(c echo.Context) (f filter, err error) {
	if f.metadata, err = readMetadata(c.QueryParam("metadata")); err != nil {
		return f, protocol.ErrInvalidRequest.Errorf("metadata must be pairs such as a=1&b=2, escaped for a URL")
	}
	f.states = strings.FieldsFunc(strings.Join(c.QueryParams()["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(f.states, func(state string) bool { return state != running && state != paused }) {
		return f, protocol.ErrInvalidRequest.Errorf("a state is %s or %s", running, paused)
	}
	if name := c.QueryParam("template"); name != "" {
		f.template = builder.Name(name)
	}
	if echo.QueryParamsBinder(c).Time("startedAfter", &f.startedAfter, time.RFC3339).BindError() != nil {
		return f, protocol.ErrInvalidRequest.Errorf("startedAfter must be a time such as 2030-01-02T15:04:05Z")
	}
	return f, nil
}

// readMetadata takes a query whose keys and values were escaped once more before it was made.
func readMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for escaped := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		metadata[key] = value
		err = errors.Join(err, keyErr, valueErr)
	}
	return metadata, err
}

// matches leaves the metadata to the hosts.
func (f filter) matches(session *protocol.Session) bool {
	_, isSandbox := access.OptionsOf(session)
	return isSandbox && !startOf(session).Before(f.startedAfter) &&
		(len(f.states) == 0 || slices.Contains(f.states, stateOf(session))) &&
		(f.template == "" || f.template == templateOf(session))
}

// position is a sandbox's place in a list. As a token, it is where the next page starts.
type position struct {
	// Cursor leads to the page of Berth's own list that has the sandbox.
	Cursor    string    `json:"c"`
	CreatedAt time.Time `json:"t"`
	ID        string    `json:"i"`
}

// compare puts the newer first, as Berth's own list does.
func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(q.CreatedAt.UnixMicro(), p.CreatedAt.UnixMicro()), cmp.Compare(p.ID, q.ID))
}

func (p position) token() string {
	plain, _ := json.Marshal(p) // cannot fail
	return base64.RawURLEncoding.EncodeToString(plain)
}

func readPosition(token string) (p position, err error) {
	plain, err := base64.RawURLEncoding.DecodeString(token)
	if token != "" && (err != nil || json.Unmarshal(plain, &p) != nil) {
		return p, protocol.ErrInvalidRequest.Errorf("nextToken is not one that a list gave")
	}
	return p, nil
}

type listed struct {
	position
	session *protocol.Session
}

// scan returns the sandboxes that match and are wanted, newest first, until it has enough of them.
// If it gives up before that, it returns the cursor from which to go on.
func (f filter) scan(
	ctx context.Context, caller *backend.Caller, cursor string, enough int, wanted func(position) bool,
) (found []listed, unread string, err error) {
	size := min(max(enough, 20), protocol.MaxPageSize)
	for scanned := 0; scanned < maxScanned; scanned += size {
		page, err := caller.FindSessions(ctx, f.metadata, cursor, size)
		if err != nil {
			return nil, "", err
		}
		for i := range page.Sessions {
			session := &page.Sessions[i]
			if at := (position{cursor, session.CreatedAt, session.ID}); f.matches(session) && wanted(at) {
				found = append(found, listed{at, session})
			}
		}
		cursor = page.NextCursor
		if cursor == "" || len(found) >= enough {
			return found, "", nil
		}
	}
	return found, cursor, nil
}

// all returns every sandbox that matches and is wanted, newest first.
func (f filter) all(ctx context.Context, caller *backend.Caller, wanted func(position) bool) ([]listed, error) {
	found, unread, err := f.scan(ctx, caller, "", maxScanned+1, wanted)
	if unread != "" {
		return nil, errTooManyToList
	}
	return found, err
}

func (s sandboxes) list(c echo.Context, caller *backend.Caller) error {
	ctx := c.Request().Context()
	f, filterErr := readFilter(c)
	limit, limitErr := wire.PageSize(c)
	from, positionErr := readPosition(c.QueryParam("nextToken"))
	if err := errors.Join(filterErr, limitErr, positionErr); err != nil {
		return err
	}
	var found []listed
	var unread, next string
	var err error
	switch c.QueryParam("order") {
	case "", "desc":
		wanted := func(at position) bool { return from.ID == "" || at.compare(from) >= 0 }
		found, unread, err = f.scan(ctx, caller, from.Cursor, limit+1, wanted)
	case "asc":
		found, err = f.all(ctx, caller, func(at position) bool { return from.ID == "" || at.compare(from) <= 0 })
		slices.Reverse(found)
	default:
		err = protocol.ErrInvalidRequest.Errorf("order is asc or desc")
	}
	if err != nil {
		return err
	}
	if len(found) > limit {
		found, next = found[:limit], found[limit].token()
	} else if unread != "" {
		next = position{Cursor: unread}.token()
	}
	return answerPage(c, s.summaries(c, found), next)
}

// listRunning is the first generation's list, which has no pages.
func (s sandboxes) listRunning(c echo.Context, caller *backend.Caller) error {
	f, err := readFilter(c)
	if err != nil {
		return err
	}
	f.states = []string{running}
	found, err := f.all(c.Request().Context(), caller, func(position) bool { return true })
	return frontend.Answer(c, http.StatusOK, s.summaries(c, found), err)
}

func (s sandboxes) summaries(c echo.Context, found []listed) []summary {
	list := make([]summary, len(found))
	for i, one := range found {
		list[i] = s.summarise(c, one.session)
	}
	return list
}
