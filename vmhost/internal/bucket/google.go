package bucket

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// googleRegion stands for any location in a signature.
const googleRegion = "auto"

// googleTransport turns the S3 client's requests into those of Google Cloud Storage's own XML API.
//
// That service ignores If-Match and If-None-Match on a write, and has conditions on an object's
// generation instead, so the generation serves as the tag. It refuses a request that has both x-amz
// and x-goog headers, and an S3 signature needs the former, so each request is signed again.
type googleTransport struct {
	next  http.RoundTripper
	creds *credentials.Credentials
}

func (g googleTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	key, err := g.creds.GetWithContext(nil)
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	translateRequest(r.Header)
	r.Header.Set("Authorization", signForGoogle(r, key))
	response, err := g.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	listing := r.URL.Query().Has("list-type")
	if response.StatusCode != http.StatusOK || listing || r.Method == http.MethodDelete {
		return response, nil
	}
	generation := response.Header.Get("X-Goog-Generation")
	if generation == "" {
		_ = response.Body.Close()
		return nil, errors.New("the answer from Google Cloud Storage has no x-goog-generation header")
	}
	response.Header.Set("ETag", generation)
	renameHeaders(response.Header, "X-Goog-Meta-", "X-Amz-Meta-")
	return response, nil
}

func translateRequest(header http.Header) {
	header.Del("X-Amz-Security-Token") // an HMAC key has none
	renameHeaders(header, "X-Amz-", "X-Goog-")
	if tag := header.Get("If-Match"); tag != "" {
		header.Set("X-Goog-If-Generation-Match", strings.Trim(tag, `"`))
	}
	if header.Get("If-None-Match") == "*" {
		header.Set("X-Goog-If-Generation-Match", "0")
	}
	header.Del("If-Match")
	header.Del("If-None-Match")
}

func renameHeaders(header http.Header, from, to string) {
	for _, name := range slices.Collect(maps.Keys(header)) {
		if rest, ok := strings.CutPrefix(name, from); ok {
			header[to+rest] = header[name]
			delete(header, name)
		}
	}
}

// signForGoogle returns the V4 signature of a request, as an Authorization header.
func signForGoogle(r *http.Request, key credentials.Value) string {
	const algorithm = "GOOG4-HMAC-SHA256"
	signed := map[string]string{"host": r.URL.Host}
	for name := range r.Header {
		if name == "Content-Type" || strings.HasPrefix(name, "X-Goog-") {
			signed[strings.ToLower(name)] = r.Header.Get(name)
		}
	}
	names := slices.Sorted(maps.Keys(signed))
	nameList := strings.Join(names, ";")
	lines := []string{r.Method, s3utils.EncodePath(r.URL.Path), s3utils.QueryEncode(r.URL.Query())}
	for _, name := range names {
		lines = append(lines, name+":"+signed[name])
	}
	lines = append(lines, "", nameList, signed["x-goog-content-sha256"])
	requestSum := sha256.Sum256([]byte(strings.Join(lines, "\n")))

	date := signed["x-goog-date"]
	day, _, _ := strings.Cut(date, "T")
	scope := day + "/" + googleRegion + "/storage/goog4_request"
	signingKey := []byte("GOOG4" + key.SecretAccessKey)
	for part := range strings.SplitSeq(scope, "/") {
		signingKey = hmacSHA256(signingKey, part)
	}
	signature := hmacSHA256(signingKey, fmt.Sprintf("%s\n%s\n%s\n%x", algorithm, date, scope, requestSum))
	credential := key.AccessKeyID + "/" + scope
	return fmt.Sprintf("%s Credential=%s, SignedHeaders=%s, Signature=%x", algorithm, credential, nameList, signature)
}

func hmacSHA256(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
