package bucket

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const googleURL = "s3://GOOG1KEY:secret@berth?endpoint=https://storage.googleapis.com"

// google follows the documents of Cloud Storage's XML API. If-Match and If-None-Match apply only
// to reads, a request may not mix x-amz and x-goog headers, and all of either must be signed.
type google struct{ generation int }

func (g *google) admit(w http.ResponseWriter, r *http.Request, current http.Header) bool {
	amz, goog := http.Header{}, http.Header{}
	copyHeaders(amz, r.Header, "X-Amz-")
	copyHeaders(goog, r.Header, "X-Goog-")
	generation := "0"
	if current != nil {
		generation = current.Get("X-Goog-Generation")
	}
	match := r.Header.Get("X-Goog-If-Generation-Match")
	switch {
	case len(amz) > 0 && len(goog) > 0:
		refuse(w, http.StatusBadRequest, "ExcessHeaderValues")
	case len(goog) > 0 && !signedForGoogle(r, goog):
		refuse(w, http.StatusForbidden, "SignatureDoesNotMatch")
	case match != "" && match != generation:
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodDelete && current == nil:
		refuse(w, http.StatusNotFound, "NoSuchKey")
	default:
		return true
	}
	return false
}

func (g *google) describe(object http.Header, r *http.Request) {
	g.generation++
	object.Set("X-Goog-Generation", strconv.Itoa(g.generation))
	copyHeaders(object, r.Header, "X-Goog-Meta-")
}

var googleAuthorization = regexp.MustCompile(
	`^GOOG4-HMAC-SHA256 Credential=GOOG1KEY/(\d{8}/[\w-]+/storage/goog4_request), ` +
		`SignedHeaders=(\S+), Signature=(\w+)$`)

func signedForGoogle(r *http.Request, required http.Header) bool {
	parts := googleAuthorization.FindStringSubmatch(r.Header.Get("Authorization"))
	if parts == nil {
		return false
	}
	scope, names, signature := parts[1], strings.Split(parts[2], ";"), parts[3]
	header := r.Header.Clone()
	header.Set("Host", r.Host)
	required.Set("Host", r.Host)
	request := r.Method + "\n" + r.URL.EscapedPath() + "\n" + r.URL.RawQuery + "\n"
	for _, name := range names {
		request += name + ":" + header.Get(name) + "\n"
		required.Del(name)
	}
	request += "\n" + parts[2] + "\n" + header.Get("X-Goog-Content-Sha256")
	requestSum := sha256.Sum256([]byte(request))
	text := fmt.Sprintf("GOOG4-HMAC-SHA256\n%s\n%s\n%x", header.Get("X-Goog-Date"), scope, requestSum)
	sum := []byte("GOOG4secret")
	for _, part := range append(strings.Split(scope, "/"), text) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return len(required) == 0 && slices.IsSorted(names) && signature == fmt.Sprintf("%x", sum)
}

func TestGoogle(t *testing.T) {
	runSuite(t, func(t testing.TB) string {
		url := strings.Replace(googleURL, "@berth", "@berth/"+rand.Text(), 1)
		standIns.Store(url, newStandIn(new(google)))
		t.Cleanup(func() { standIns.Delete(url) })
		return url
	})
}

func TestGooglePassesCheckAtOneWriteASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must(t, Check(t.Context(), openAt(t, googleURL, oneWriteASecond(newStandIn(new(google))))))
	})
}

func TestSwapOnGoogleKnowsItsOwnWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, requests := newStandIn(new(google)), 0
		b := openAt(t, googleURL, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests++
			if requests > 1 {
				store.ServeHTTP(w, r)
				return
			}
			store.ServeHTTP(httptest.NewRecorder(), r)
			refuse(w, http.StatusInternalServerError, "InternalError")
		}))
		tag, err := b.Swap(t.Context(), "record", "", []byte("once"))
		must(t, err)
		if tag != "1" {
			t.Errorf("got the tag %q, want the first generation", tag)
		}
	})
}

func TestGoogleAnswerWithoutAGenerationIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openAt(t, googleURL, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"d41d8cd9"`)
		}))
		_, err := b.Swap(t.Context(), "record", "", nil)
		wantError(t, err, "no x-goog-generation")
	})
}

// The signature is what curl 7.88 makes of this request with --aws-sigv4 goog:goog:auto:storage.
func TestGoogleSignatureAgreesWithCurl(t *testing.T) {
	r := httptest.NewRequest(http.MethodPut, "https://berth.storage.googleapis.com/a/record", nil)
	r.Header.Set("Content-Type", "application/octet-stream")
	r.Header.Set("X-Goog-Content-Sha256", "UNSIGNED-PAYLOAD")
	r.Header.Set("X-Goog-Date", "20261230T043534Z")
	r.Header.Set("X-Goog-If-Generation-Match", "7")
	const want = "GOOG4-HMAC-SHA256 Credential=GOOG1KEY/20261230/auto/storage/goog4_request, " +
		"SignedHeaders=content-type;host;x-goog-content-sha256;x-goog-date;x-goog-if-generation-match, " +
		"Signature=0feba580ff3717dfeed67c75eece9e9484b9d735616af1f793696d589f13830a"
	if got := signForGoogle(r, credentials.Value{AccessKeyID: "GOOG1KEY", SecretAccessKey: "secret"}); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
