package egress

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"html"
	"io"
	"log"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// As stored sessions have them.
const (
	keyPlaceholder   = "berth-placeholder-for-KEY"
	otherPlaceholder = "berth-placeholder-for-KEY_2"
)

// oddValue has a character for each kind of escaping.
const oddValue = "k3y/4f+1c= <&>\"9e"

func TestWherePlaceholdersAreReplaced(t *testing.T) {
	const key, other = keyPlaceholder, otherPlaceholder
	one := []Credential{{Name: "KEY", Value: "v/1 &", Header: "x-OWN", Query: "key"}}
	two := append([]Credential{{Name: "KEY_2", Value: "v2", Username: "me"}}, one...)
	for name, c := range map[string]struct {
		credentials []Credential
		// Each is a query, and then header lines.
		sent, want []string
	}{
		"a scheme": {
			one, []string{"", "Authorization: DeepL-Auth-Key " + key},
			[]string{"", "Authorization: DeepL-Auth-Key v/1 &"},
		},
		"any text in the secret's own header": {
			[]Credential{{Name: "KEY", Value: "v", Header: "authorization"}},
			[]string{"", "Authorization: ApiKey me:" + key}, []string{"", "Authorization: ApiKey me:v"},
		},
		"Token": {
			one, []string{"", `Authorization: Token token="` + key + `"`},
			[]string{"", `Authorization: Token token="v/1 &"`},
		},
		"usual headers": {
			two, []string{"", "x-api-key: " + key, "api-key: " + other, "x-goog-api-key: " + key},
			[]string{"", "x-api-key: v/1 &", "api-key: v2", "x-goog-api-key: v/1 &"},
		},
		"both halves of Basic": {
			two, []string{"", "Authorization: basic " + basic(other, key)},
			[]string{"", "Authorization: basic " + basic("v2", "v/1 &")},
		},
		"Basic of a value that is base64 already": {
			two, []string{"", "Authorization: Basic " + other}, []string{"", "Authorization: Basic v2"},
		},
		"only the secret's own header": {
			two, []string{"", "X-Own: " + key, "X-Own: " + other}, []string{"", "X-Own: v/1 &", "X-Own: " + other},
		},
		"only the secret's own parameter": {
			two, []string{"q=" + key + "&k%65y=" + key + "&Key=" + key + "&%zz;&"},
			[]string{"q=" + key + "&k%65y=v%2F1%20%26&Key=" + key + "&%zz;&"},
		},
		"nowhere else": {
			one, []string{"q=" + key, "User-Agent: " + key, "Cookie: a=" + key},
			[]string{"q=" + key, "User-Agent: " + key, "Cookie: a=" + key, "Authorization: Bearer v/1 &"},
		},
		"an empty header is no credential": {
			two[:1], []string{"", "Authorization: "}, []string{"", "Authorization: Basic " + basic("me", "v2")},
		},
		// What follows is sent as it is.
		"no credentials, and two secrets":    {two, []string{"a=b"}, nil},
		"a longer name, or another host's":   {one, []string{"", "Authorization: Bearer " + other}, nil},
		"another's in the parameter":         {two, []string{"key=" + other}, nil},
		"text in the parameter":              {one, []string{"key=;q=" + key}, nil},
		"the parameter twice":                {one, []string{"key=" + key + "&key=x"}, nil},
		"text after a key":                   {one, []string{"", "X-Api-Key: " + key + "-x"}, nil},
		"a word before a key":                {one, []string{"", "X-Api-Key: x " + key}, nil},
		"a header twice":                     {one, []string{"", "X-Api-Key: " + key, "X-Api-Key: x"}, nil},
		"two copies":                         {one, []string{"", "Authorization: " + key + " " + key}, nil},
		"text before a token":                {one, []string{"", "Authorization: Bearer token=" + key}, nil},
		"text in a password":                 {one, []string{"", "Authorization: Basic " + basic("me", "x:"+key)}, nil},
		"its own Basic":                      {one, []string{"", "Authorization: Basic bWU6cHc"}, nil},
		"its own key":                        {one, []string{"", "X-Api-Key: mine"}, nil},
		"its own key in the named header":    {one, []string{"", "X-Own: mine"}, nil},
		"its own key in the named parameter": {one, []string{"key=m+i%6ee"}, nil},
		"a malformed parameter":              {one, []string{"key=%zz" + key}, nil},
	} {
		if c.want == nil {
			c.want = c.sent
		}
		got, want := requestOf(c.sent), requestOf(c.want)
		err := (&substitution{credentials: c.credentials}).apply(got)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q and %q, %v; want %q", name, got.URL.RawQuery, got.Header, err, c.want)
		}
	}
}

func requestOf(lines []string) *http.Request {
	r := &http.Request{URL: &url.URL{RawQuery: lines[0]}, Header: http.Header{}}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func TestRequestEndsWithWhatItDependsOn(t *testing.T) {
	soon, late := Credential{ExpiresAt: time.Unix(1, 0)}, Credential{ExpiresAt: time.Unix(2, 0)}
	lasting := Credential{}
	for i, c := range []struct {
		all, used []Credential
		want      Credential
	}{
		{[]Credential{soon, late, lasting}, []Credential{lasting, late}, late},
		{[]Credential{soon, late}, []Credential{late, soon}, soon},
		{[]Credential{soon, lasting}, []Credential{lasting}, lasting},
		{[]Credential{late, soon}, nil, late},
		{[]Credential{soon, lasting, late}, nil, lasting},
	} {
		if got := (&substitution{credentials: c.all, used: c.used}).deadline(); !got.Equal(c.want.ExpiresAt) {
			t.Errorf("%d: got %v", i, got)
		}
	}
}

func withHeader(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header = http.Header{name: {value}} }
}

func TestOnlyItsOwnHostGetsASecretAndNeverInAPathOrBody(t *testing.T) {
	seen := make(chan string, 10)
	f := brokering(t, "a.test", func(_ http.ResponseWriter, r *http.Request) {
		seen <- fmt.Sprint(r.RequestURI, r.Header["X-Api-Key"], r.Header["Authorization"],
			string(must(io.ReadAll(r.Body))))
	})
	f.Update(Rules{Credentials: []Credential{
		{Name: "KEY", Host: "a.test", Value: token},
		{Name: "KEY_2", Host: "b.test", Value: "for b", Query: "key"},
		{Name: "KEY_3", Host: "a.test:8443", Value: "for another port"},
	}})
	const path = "/" + keyPlaceholder + "?key=" + otherPlaceholder
	client := f.client()
	client.Transport.(*http.Transport).ForceAttemptHTTP2 = true // it must settle for HTTP/1.1
	fetch(t, client, "https://a.test"+path, withHeader("X-Api-Key", keyPlaceholder), func(r *http.Request) {
		r.Header.Set("Authorization", "berth-placeholder-for-KEY_3")
		r.Method, r.Body = http.MethodPost, io.NopCloser(strings.NewReader(keyPlaceholder))
	})
	if got, want := <-seen, path+"["+token+"] [berth-placeholder-for-KEY_3]"+keyPlaceholder; got != want {
		t.Errorf("the host saw %q; want %q", got, want)
	}
}

func TestPlaceholdersAreLimited(t *testing.T) {
	f := brokering(t, "a.test", func(http.ResponseWriter, *http.Request) {})
	f.Update(Rules{Credentials: []Credential{{Name: "KEY", Host: "a.test", Value: token, Header: "Authorization"}}})
	client := f.client()
	most := strings.Repeat(keyPlaceholder+" ", maxPlaceholders)
	user := strings.Repeat("u", maxLoginBytes-len(":"+keyPlaceholder))
	for header, want := range map[string]string{
		most:                                   "200 ",
		most + keyPlaceholder:                  "400 berth: a request may have 16 placeholders of secrets\n",
		"Basic " + basic(user, keyPlaceholder): "200 ",
		"Basic " + basic(user+"u", keyPlaceholder): "400 berth: a Basic login with a placeholder may have 1024 bytes\n",
		"Basic " + basic(user+user, "its own"):     "200 ",
	} {
		response, body := fetch(t, client, "https://a.test/", withHeader("Authorization", header))
		if got := fmt.Sprint(response.StatusCode, " ", body); got != want {
			t.Errorf("%.40s: got %q; want %q", header, got, want)
		}
	}
}

func TestTrailSaysWhetherASecretWasSent(t *testing.T) {
	f := brokering(t, "a.test", func(http.ResponseWriter, *http.Request) {})
	for key, want := range map[string]string{
		keyPlaceholder: "with a brokered secret", "mine": "through the broker, which added no secret",
	} {
		client := f.client()
		fetch(t, client, "https://a.test/", withHeader("X-Api-Key", key))
		client.CloseIdleConnections()
		if event := <-f.events; event.Detail != want {
			t.Errorf("%s: recorded %+v", key, event)
		}
	}
}

func TestRepeatedValueIsMaskedInEachSpelling(t *testing.T) {
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		value := r.URL.Query().Get("key")
		_, raw, _ := strings.Cut(r.URL.RawQuery, "=")
		fmt.Fprintln(w, value, raw, strings.ToLower(raw), url.QueryEscape(raw), url.QueryEscape(value),
			url.PathEscape(value), html.EscapeString(value), strings.Trim(fmt.Sprintf("%q", value), `"`))
	})
	f.Update(Rules{Credentials: []Credential{{Name: "KEY", Host: "a.test", Value: oddValue, Query: "key"}}})
	_, body := fetch(t, f.client(), "https://a.test/?key="+keyPlaceholder)
	if len(strings.Fields(body)) != 8 || strings.Trim(body, "* \n") != "" {
		t.Errorf("got %q", body)
	}
}

func TestBasicDoesNotComeBackWhateverItsUser(t *testing.T) {
	logins := make(chan string, 1)
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/later" {
			fmt.Fprint(w, <-logins)
			return
		}
		login := strings.TrimPrefix(r.Header.Get("Authorization"), "Basic ")
		logins <- login
		fmt.Fprint(w, login)
	})
	client := f.client()
	for _, user := range []string{"", "a", "ab"} {
		_, now := fetch(t, client, "https://a.test/", func(r *http.Request) { r.SetBasicAuth(user, keyPlaceholder) })
		if now == "" || strings.Trim(now, "*=") != "" {
			t.Errorf("%q: got %q", user, now)
		}
		// Of a login that the host has stored, only characters that the value shares with its neighbours show.
		_, later := fetch(t, client, "https://a.test/later")
		if strings.Count(later, "*") < base64.RawStdEncoding.EncodedLen(len(token))-2 {
			t.Errorf("%q: later got %q", user, later)
		}
	}
}

func TestLinksThatRepeatTheQueryCanBeFollowed(t *testing.T) {
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			w.Header().Set("Link", "<https://b.test/?"+r.URL.Query().Encode()+">")
			http.Redirect(w, r, "/new?"+r.URL.RawQuery, http.StatusFound)
			return
		}
		fmt.Fprint(w, r.URL.Query().Get("key") == oddValue)
	})
	f.Update(Rules{Credentials: []Credential{{Name: "KEY", Host: "a.test", Value: oddValue, Query: "key"}}})
	const query = "?key=" + keyPlaceholder
	response, body := fetch(t, f.client(), "https://a.test/old"+query)
	location, link := response.Header.Get("Location"), response.Header.Get("Link")
	if location != "/new"+query || link != "<https://b.test/"+query+">" || strings.Contains(body, "k3y") {
		t.Fatalf("got %q and %q", response.Header, body)
	}
	if _, body := fetch(t, f.client(), "https://a.test"+location); body != "true" {
		t.Error("the value did not follow the redirect")
	}
}

func TestFailuresQuoteNoQuery(t *testing.T) {
	filterStandardLog()
	var logged bytes.Buffer // read once the host has seen the broker hang up
	defer log.SetOutput(log.Writer())
	log.SetOutput(unquotingLog{&logged})
	hungUp := make(chan struct{})
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		if r.URL.Path == "/garbled" {
			fmt.Fprintf(conn, "%s\r\n\r\n", r.RequestURI)
			return
		}
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"+r.RequestURI)
		_, _ = io.Copy(io.Discard, conn)
		close(hungUp)
	})
	f.Update(Rules{Credentials: []Credential{{Name: "KEY", Host: "a.test", Value: "k3y-4f1c", Query: "key"}}})
	client := f.client()
	fetch(t, client, "https://a.test/overlong?key="+keyPlaceholder)
	<-hungUp
	response, body := fetch(t, client, "https://a.test/garbled?key="+keyPlaceholder)
	client.CloseIdleConnections()
	event := <-f.events
	log.SetOutput(io.Discard) // which orders the write before the read
	all := fmt.Sprintf("%s %+v %s", body, event, &logged)
	if response.StatusCode != http.StatusBadGateway || logged.Len() == 0 || strings.Contains(all, "key=") {
		t.Errorf("%s: %s", response.Status, all)
	}
}

func TestSocketLastsAsLongAsItsOwnSecret(t *testing.T) {
	f := brokering(t, "a.test", func(w http.ResponseWriter, r *http.Request) {
		socket := must(websocket.Accept(w, r, nil))
		defer func() { _ = socket.CloseNow() }()
		got := fmt.Sprint(r.URL.Query().Get("key") == token, " ", r.URL.RawQuery)
		for {
			if _, _, err := socket.Read(t.Context()); err != nil {
				return
			}
			_ = socket.Write(t.Context(), websocket.MessageText, []byte(got))
		}
	})
	own := Credential{Name: "KEY", Host: "a.test", Value: token, Query: "key"}
	other := Credential{Name: "KEY_2", Host: "a.test", Value: "another"}
	f.Update(Rules{Credentials: []Credential{own, other}})
	socket, _, err := websocket.Dial(t.Context(), "wss://a.test/?key="+keyPlaceholder,
		&websocket.DialOptions{HTTPClient: f.client()})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.CloseNow() }()

	own.Value = "rotated"
	f.Update(Rules{Credentials: []Credential{own}})
	_ = socket.Write(t.Context(), websocket.MessageText, nil)
	if _, message, err := socket.Read(t.Context()); err != nil || string(message) != "true key=*************" {
		t.Fatalf("got %q, %v", message, err)
	}
	f.Update(Rules{Credentials: []Credential{other}})
	if _, message, err := socket.Read(t.Context()); err == nil {
		t.Errorf("with its secret withdrawn, got %q", message)
	}
}
