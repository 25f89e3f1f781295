package egress

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Credential is a brokered secret.
type Credential struct {
	Name string
	// Host is a name, with a port unless that is 443.
	Host  string
	Value string
	// Username makes Basic of the Authorization that a request without credentials gets.
	Username string
	// Header and Query name where its placeholder is replaced, beside the usual headers. Each may be empty.
	Header, Query string
	ExpiresAt     time.Time // or zero
}

// Stored sessions hold placeholders, so their form never changes.
const placeholderPrefix = "berth-placeholder-for-"

var placeholders = regexp.MustCompile(placeholderPrefix + `\w+`)

// Placeholder returns what a guest has in place of the brokered secret of that name.
func Placeholder(name string) string { return placeholderPrefix + name }

const (
	// maxPlaceholders bounds how much a request can grow.
	maxPlaceholders = 16
	// maxLoginBytes bounds a Basic login that has a placeholder, since the response is searched for it.
	maxLoginBytes = 1 << 10
)

var (
	errTooManyPlaceholders = fmt.Errorf("a request may have %d placeholders of secrets", maxPlaceholders)
	errLongLogin           = fmt.Errorf("a Basic login with a placeholder may have %d bytes", maxLoginBytes)
)

// usualHeaders carry credentials and nothing else, so a host does not store or repeat them. They are in canonical form.
var usualHeaders = []string{
	"Authorization",
	"Api-Key", "Api-Token", "Apikey", "X-Access-Token", "X-Api-Key", "X-Api-Token", "X-Auth-Key", "X-Auth-Token",
	"Dd-Api-Key", "Dd-Application-Key", "Ocp-Apim-Subscription-Key", "Private-Token", "X-Goog-Api-Key",
	"X-Subscription-Token", "X-Vault-Token", "Xi-Api-Key",
}

// authorization returns what a request without credentials gets in that header.
func (c Credential) authorization() string {
	if c.Username != "" {
		return "Basic " + basic(c.Username, c.Value)
	}
	return "Bearer " + c.Value
}

func basic(username, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(username + ":" + password))
}

func (c Credential) goesInHeader(name string) bool {
	return slices.Contains(usualHeaders, name) || c.Header != "" && strings.EqualFold(c.Header, name)
}

func (c Credential) goesInQuery(name string) bool { return c.Query != "" && c.Query == name }

// A substitution puts the credentials of one host into one request.
type substitution struct {
	credentials []Credential

	used    []Credential // once for each place
	encoded []string     // the base64 of each Basic that has a value in it
	// authenticated is whether the request came with credentials, be they placeholders or the client's own.
	authenticated bool
	err           error
}

// apply changes the request's header and query. After an error the request must not be sent.
func (s *substitution) apply(r *http.Request) error {
	for name, values := range r.Header {
		fitting := s.fitting(func(c Credential) bool { return c.goesInHeader(name) })
		if len(fitting) == 0 {
			continue
		}
		for i, value := range values {
			values[i] = s.inHeader(value, fitting)
		}
	}
	r.URL.RawQuery = s.inQuery(r.URL.RawQuery)
	if !s.authenticated && len(s.credentials) == 1 {
		r.Header.Set("Authorization", s.credentials[0].authorization())
		s.used = s.credentials
	}
	return s.err
}

func (s *substitution) fitting(fits func(Credential) bool) (found []Credential) {
	for _, c := range s.credentials {
		if fits(c) {
			found = append(found, c)
		}
	}
	return found
}

func (s *substitution) inHeader(value string, fitting []Credential) string {
	scheme, token, _ := strings.Cut(value, " ")
	login, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(token), "="))
	if !strings.EqualFold(scheme, "Basic") || err != nil || len(login) == 0 {
		return s.inText(value, fitting)
	}
	replaced := s.inText(string(login), fitting)
	if replaced == string(login) {
		return value
	}
	if len(login) > maxLoginBytes {
		s.err = errLongLogin
		return value
	}
	token = base64.StdEncoding.EncodeToString([]byte(replaced))
	s.encoded = append(s.encoded, strings.TrimRight(token, "="))
	return scheme + " " + token
}

// inQuery keeps every byte of the parameters that it does not change. One that it changes
// is escaped anew, so that no server can read a part of it as another parameter.
func (s *substitution) inQuery(query string) string {
	parameters := strings.Split(query, "&")
	for i, parameter := range parameters {
		rawName, rawValue, _ := strings.Cut(parameter, "=")
		name, _ := url.QueryUnescape(rawName) // one that is malformed is empty
		fitting := s.fitting(func(c Credential) bool { return c.goesInQuery(name) })
		if len(fitting) == 0 {
			continue
		}
		value, err := url.QueryUnescape(rawValue)
		if err != nil {
			s.authenticated = true
			continue
		}
		if replaced := s.inText(value, fitting); replaced != value {
			parameters[i] = rawName + "=" + escapeAll(replaced)
		}
	}
	return strings.Join(parameters, "&")
}

// inText replaces the placeholders of the fitting credentials, in text from a place where credentials go.
func (s *substitution) inText(text string, fitting []Credential) string {
	s.authenticated = s.authenticated || text != ""
	return placeholders.ReplaceAllStringFunc(text, func(placeholder string) string {
		i := slices.IndexFunc(fitting, func(c Credential) bool { return Placeholder(c.Name) == placeholder })
		if i < 0 {
			return placeholder
		}
		if len(s.used) == maxPlaceholders {
			s.err = errTooManyPlaceholders
			return placeholder
		}
		s.used = append(s.used, fitting[i])
		return fitting[i].Value
	})
}

// deadline returns when the request must end, or zero: when a credential
// in it expires, or the last of those that keep its host open.
func (s *substitution) deadline() time.Time {
	var deadline time.Time
	for _, c := range s.credentials {
		if c.ExpiresAt.IsZero() {
			deadline = time.Time{}
			break
		}
		if c.ExpiresAt.After(deadline) {
			deadline = c.ExpiresAt
		}
	}
	for _, c := range s.used {
		if !c.ExpiresAt.IsZero() && (deadline.IsZero() || c.ExpiresAt.Before(deadline)) {
			deadline = c.ExpiresAt
		}
	}
	return deadline
}

// restoreLinks puts placeholders back where a response's links repeat the
// query. A client that follows one to this host then gets the value again.
func (s *substitution) restoreLinks(header http.Header) {
	var pairs []string
	for _, c := range s.used {
		if c.Query == "" {
			continue
		}
		for _, spelling := range urlSpellings(c.Value) {
			pairs = append(pairs, "="+spelling, "="+Placeholder(c.Name))
		}
	}
	if len(pairs) == 0 {
		return
	}
	replacer := strings.NewReplacer(pairs...)
	for _, name := range []string{"Location", "Link"} {
		for i, link := range header[name] {
			header[name][i] = replacer.Replace(link)
		}
	}
}
