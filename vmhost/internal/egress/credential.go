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

// A host may repeat, cut short and so unmasked, a credential that it finds invalid. So a guest may put no
// text of its own around a value, except in a header that the secret names.
var (
	placeholders = regexp.MustCompile(placeholderPrefix + `\w+`)
	// bare matches what is nothing but a placeholder.
	bare = regexp.MustCompile(`^` + placeholders.String() + `$`)
	// afterScheme matches an Authorization such as "Bearer X", "Bot X", or "Token token=X" with or without quotes.
	// The scheme is too short to be a placeholder itself.
	afterScheme = regexp.MustCompile(strings.ReplaceAll(
		`^(?:(?:[A-Za-z][A-Za-z0-9-]{0,19} )?@|(?i:token token)=(?:@|"@"))$`, "@", placeholders.String()))
)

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

func (c Credential) namesHeader(name string) bool {
	return c.Header != "" && strings.EqualFold(c.Header, name)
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
		named := s.fitting(func(c Credential) bool { return c.namesHeader(name) })
		usual := slices.Contains(usualHeaders, name)
		if !usual && len(named) == 0 {
			continue
		}
		for i, value := range values {
			s.authenticated = s.authenticated || value != ""
			fitting := named
			if usual && len(values) == 1 && standsAlone(name, value) { // a host may join a header's lines
				fitting = s.credentials
			}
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

// standsAlone reports whether each placeholder in a usual header is a whole credential.
func standsAlone(name, value string) bool {
	if name != "Authorization" {
		return bare.MatchString(value)
	}
	_, login := parseBasic(value)
	if login == "" {
		return afterScheme.MatchString(value)
	}
	user, password, _ := strings.Cut(login, ":")
	whole := func(part string) bool { return bare.MatchString(part) || !placeholders.MatchString(part) }
	return whole(user) && whole(password)
}

// parseBasic returns no login for a value of any other kind.
func parseBasic(value string) (scheme, login string) {
	scheme, token, _ := strings.Cut(value, " ")
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(token), "="))
	if !strings.EqualFold(scheme, "Basic") || err != nil {
		return scheme, ""
	}
	return scheme, string(decoded)
}

func (s *substitution) inHeader(value string, fitting []Credential) string {
	scheme, login := parseBasic(value)
	if login == "" {
		return s.inText(value, fitting)
	}
	replaced := s.inText(login, fitting)
	if replaced == login {
		return value
	}
	if len(login) > maxLoginBytes {
		s.err = errLongLogin
		return value
	}
	token := base64.StdEncoding.EncodeToString([]byte(replaced))
	s.encoded = append(s.encoded, strings.TrimRight(token, "="))
	return scheme + " " + token
}

// inQuery keeps every byte of the parameters that it does not change.
func (s *substitution) inQuery(query string) string {
	parameters := strings.Split(query, "&")
	times := map[string]int{} // a host may join the values of one name
	for _, parameter := range parameters {
		times[nameOf(parameter)]++
	}
	for i, parameter := range parameters {
		rawName, rawValue, _ := strings.Cut(parameter, "=")
		name := nameOf(parameter)
		fitting := s.fitting(func(c Credential) bool { return c.goesInQuery(name) })
		if len(fitting) == 0 {
			continue
		}
		s.authenticated = s.authenticated || rawValue != ""
		value, _ := url.QueryUnescape(rawValue) // one that is malformed is empty
		if !bare.MatchString(value) || times[name] > 1 {
			continue
		}
		if replaced := s.inText(value, fitting); replaced != value {
			parameters[i] = rawName + "=" + escapeAll(replaced)
		}
	}
	return strings.Join(parameters, "&")
}

// nameOf returns nothing for a name that is malformed.
func nameOf(parameter string) string {
	rawName, _, _ := strings.Cut(parameter, "=")
	name, _ := url.QueryUnescape(rawName)
	return name
}

// inText replaces the placeholders of the fitting credentials, in text from a place where credentials go.
func (s *substitution) inText(text string, fitting []Credential) string {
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
