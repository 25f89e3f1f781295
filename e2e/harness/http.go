package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
)

// APIReply is the whole answer to one plain HTTP request.
type APIReply struct {
	To     string
	Status int
	Header http.Header
	Body   []byte
}

// Ask sends a route such as "GET /healthz", with headers as pairs of name and value.
func (s *Site) Ask(t testing.TB, token, route, body string, headers ...string) APIReply {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(Bounded(t), method, s.URL+path, strings.NewReader(body))
	Must(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	Must(t, err)
	defer response.Body.Close()
	reply := APIReply{To: route, Status: response.StatusCode, Header: response.Header}
	if reply.Status != http.StatusSwitchingProtocols {
		reply.Body, err = io.ReadAll(response.Body)
		Must(t, err)
	}
	return reply
}

func (r APIReply) WantStatus(t testing.TB, status int) APIReply {
	t.Helper()
	if r.Status != status {
		t.Fatalf("%.100s answered %d, want %d: %s", r.To, r.Status, status, r.Body)
	}
	return r
}

// WantProblem checks for a complete problem document with the code, whose detail has each mention.
func (r APIReply) WantProblem(t testing.TB, code protocol.Code, mentions ...string) (got protocol.Problem) {
	t.Helper()
	want := code.Errorf("")
	if err := json.Unmarshal(r.Body, &got); err != nil || got.Code != code || r.Status != want.Status {
		t.Errorf("%.100s answered %d %s, want %s", r.To, r.Status, r.Body, code)
		return got
	}
	if r.Header.Get("Content-Type") != protocol.ProblemContentType || got.Status != r.Status || got.Type != want.Type ||
		got.Fault != want.Fault || got.Detail == "" || got.RequestID == "" ||
		got.RequestID != r.Header.Get("X-Request-Id") ||
		(r.Header.Get("Retry-After") != "") != (r.Status == http.StatusServiceUnavailable) ||
		(r.Header.Get("WWW-Authenticate") != "") != (r.Status == http.StatusUnauthorized) {
		t.Errorf("%.100s answered with an incomplete problem: %v %s", r.To, r.Header, r.Body)
	}
	for _, mention := range mentions {
		if !strings.Contains(got.Detail, mention) {
			t.Errorf("%.100s answered %q, which does not mention %q", r.To, got.Detail, mention)
		}
	}
	return got
}

// SignedToken returns an admin's token, as Berth would write it but for the changes. Nil removes a claim.
func SignedToken(t testing.TB, method jwt.SigningMethod, key any, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"iss": "berth", "aud": "berth", "sub": "someone", "tenant": "default", "scope": "admin",
		"exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token, err := jwt.NewWithClaims(method, claims).SignedString(key)
	Must(t, err)
	return token
}

// AtOnce sends one request several times together, and returns the distinct locations of the answers, which must all
// succeed.
func (s *Site) AtOnce(t testing.TB, times int, route string, header http.Header) []string {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	ctx, locations := Bounded(t), make([]string, times)
	var group errgroup.Group
	for i := range times {
		request, err := http.NewRequestWithContext(ctx, method, s.URL+path, http.NoBody)
		Must(t, err)
		request.Header.Set("Authorization", "Bearer "+s.Admin)
		for name := range header {
			request.Header.Set(name, header.Get(name))
		}
		group.Go(func() error {
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); response.StatusCode >= 300 {
				return fmt.Errorf("%s answered %s", route, body)
			}
			locations[i] = response.Header.Get("Location")
			return nil
		})
	}
	Must(t, group.Wait())
	return slices.Compact(locations)
}
