package bucket

import (
	"crypto/md5"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// standIns holds, by bucket URL, the handlers that open uses in place of the network.
var standIns sync.Map

// openAt returns a bucket whose every request is answered by service, within this process.
func openAt(t *testing.T, url string, service http.Handler) Bucket {
	t.Helper()
	at, err := parseURL(url)
	must(t, err)
	store, err := openS3(at, inProcess{service})
	must(t, err)
	return checked(store)
}

type inProcess struct{ service http.Handler }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	if r.Body == nil {
		r.Body = http.NoBody
	}
	defer r.Body.Close()
	recorder := httptest.NewRecorder()
	p.service.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
}

type storedObject struct {
	data   []byte
	header http.Header
}

// standIn keeps the objects of the bucket "berth". Its dialect is what differs between services.
type standIn struct {
	dialect dialect

	mu      sync.Mutex
	objects map[string]storedObject
}

type dialect interface {
	// admit refuses a request that the object's present headers rule out. They are nil if it is missing.
	admit(w http.ResponseWriter, r *http.Request, current http.Header) bool
	// describe adds the service's own headers to those of a new object.
	describe(object http.Header, r *http.Request)
}

func newStandIn(d dialect) *standIn {
	return &standIn{dialect: d, objects: map[string]storedObject{}}
}

func keyOf(r *http.Request) string {
	if strings.HasPrefix(r.Host, "berth.") {
		return strings.TrimPrefix(r.URL.Path, "/")
	}
	return strings.TrimPrefix(r.URL.Path, "/berth/")
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := keyOf(r)
	object, found := s.objects[key]
	if !s.dialect.admit(w, r, object.header) {
		return
	}
	switch {
	case key == "":
		s.list(w, r)
	case r.Method == http.MethodPut:
		s.put(w, r, key)
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case !found:
		refuse(w, http.StatusNotFound, "NoSuchKey")
	default:
		maps.Copy(w.Header(), object.header)
		w.Header().Set("Content-Length", strconv.Itoa(len(object.data)))
		_, _ = w.Write(object.data)
	}
}

func (s *standIn) put(w http.ResponseWriter, r *http.Request, key string) {
	data := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, data); err != nil {
		refuse(w, http.StatusBadRequest, "IncompleteBody")
		return
	}
	header := http.Header{}
	header.Set("ETag", fmt.Sprintf(`"%x"`, md5.Sum(data)))
	header.Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
	s.dialect.describe(header, r)
	s.objects[key] = storedObject{data, header}
	maps.Copy(w.Header(), header)
}

func (s *standIn) list(w http.ResponseWriter, r *http.Request) {
	type entry struct{ Key string }
	var page struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		Contents              []entry
		IsTruncated           bool
		NextContinuationToken string
	}
	query := r.URL.Query()
	after := max(query.Get("start-after"), query.Get("continuation-token"))
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if key <= after || !strings.HasPrefix(key, query.Get("prefix")) {
			continue
		}
		if strconv.Itoa(len(page.Contents)) == query.Get("max-keys") {
			page.IsTruncated = true
			break
		}
		page.Contents = append(page.Contents, entry{key})
		page.NextContinuationToken = key
	}
	_ = xml.NewEncoder(w).Encode(page)
}

func copyHeaders(to, from http.Header, prefix string) {
	for name, values := range from {
		if strings.HasPrefix(name, prefix) {
			to[name] = values
		}
	}
}

// amazon has the conditional writes of Amazon S3, which R2 shares.
type amazon struct{}

func (amazon) admit(w http.ResponseWriter, r *http.Request, current http.Header) bool {
	match, noneMatch := r.Header.Get("If-Match"), r.Header.Get("If-None-Match")
	switch {
	case match != "" && current == nil:
		refuse(w, http.StatusNotFound, "NoSuchKey")
	case match != "" && match != current.Get("ETag"), noneMatch == "*" && current != nil:
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	default:
		return true
	}
	return false
}

func (amazon) describe(object http.Header, r *http.Request) {
	copyHeaders(object, r.Header, "X-Amz-Meta-")
}
