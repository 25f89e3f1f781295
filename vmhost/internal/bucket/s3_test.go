package bucket

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/servers"
)

type fault = func(w http.ResponseWriter, r *http.Request, server http.Handler)

// onFirstRequest opens url through a proxy that passes on every request but the first.
func onFirstRequest(t *testing.T, url string, first fault) Bucket {
	var requests atomic.Int32
	return open(t, servers.Proxy(t, url, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if requests.Add(1) == 1 {
			first(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
}

func answer(status int) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(status) }
}

func loseAnswer(_ http.ResponseWriter, r *http.Request, server http.Handler) {
	server.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

func TestSwapOutlastsOneFault(t *testing.T) {
	for name, first := range map[string]fault{
		"409": answer(http.StatusConflict), "503": answer(http.StatusServiceUnavailable), "lost answer": loseAnswer,
	} {
		t.Run(name, func(t *testing.T) {
			url := s3Server.URL(t)
			var tag ETag
			for _, data := range []string{"created", "replaced"} {
				var err error
				tag, err = onFirstRequest(t, url, first).Swap(t.Context(), "record", tag, []byte(data))
				must(t, err)
				if stored := wantObject(t, open(t, url), "record", []byte(data)); stored != tag {
					t.Errorf("Swap gave the tag %q, and Get %q", tag, stored)
				}
			}
		})
	}
}

func TestRetriedSwapDoesNotClaimAnothersWrite(t *testing.T) {
	for status, certain := range map[int]bool{http.StatusConflict: true, http.StatusBadGateway: false} {
		url := s3Server.URL(t)
		rival := open(t, url)
		b := onFirstRequest(t, url, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			if _, err := rival.Swap(t.Context(), "record", "", []byte("the same bytes")); err != nil {
				t.Error(err)
			}
			w.WriteHeader(status)
		})
		_, err := b.Swap(t.Context(), "record", "", []byte("the same bytes"))
		if err == nil || errors.Is(err, ErrConflict) != certain {
			t.Errorf("after a %d: got %v, want an error, and ErrConflict: %v", status, err, certain)
		}
	}
}

func TestGetOutlastsACutBody(t *testing.T) {
	url, data := s3Server.URL(t), []byte(strings.Repeat("x", 64<<10))
	must(t, open(t, url).Put(t.Context(), "pack", data))
	b := onFirstRequest(t, url, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(halfWriter{w, len(data) / 2}, r)
	})
	wantObject(t, b, "pack", data)
}

// halfWriter sends some of its first write and drops the connection.
type halfWriter struct {
	http.ResponseWriter
	bytes int
}

func (w halfWriter) Write(p []byte) (int, error) {
	_, _ = w.ResponseWriter.Write(p[:min(len(p), w.bytes)])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	panic(http.ErrAbortHandler)
}

func TestFailingServerIsReportedAfterAFewAttempts(t *testing.T) {
	for status, attempts := range map[int]int32{
		http.StatusServiceUnavailable: maxAttempts, http.StatusConflict: maxAttempts,
		http.StatusForbidden: 1, http.StatusNotFound: 1,
	} {
		var requests atomic.Int32
		b := open(t, servers.Proxy(t, s3Server.URL(t), func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			requests.Add(1)
			w.WriteHeader(status)
		}))
		_, _, getErr := b.Get(t.Context(), "a/b")
		_, swapErr := b.Swap(t.Context(), "a/b", "tag", []byte("x"))
		_, listErr := b.List(t.Context(), "a/", "", 1)
		errs := []error{getErr, swapErr, listErr, b.Put(t.Context(), "a/b", []byte("x")), b.Delete(t.Context(), "a/b")}
		for _, err := range errs {
			wantError(t, err, "S3 answered")
		}
		if got, want := requests.Load(), attempts*int32(len(errs)); got != want {
			t.Errorf("status %d: %d requests, want %d", status, got, want)
		}
	}
}

func TestMissingBucketIsNotAMissingObject(t *testing.T) {
	b := open(t, strings.Replace(s3Server.URL(t), "@berth/", "@missing/", 1))
	_, _, err := b.Get(t.Context(), "a")
	wantError(t, err, "bucket does not exist")
}

func TestSilentServerIsGivenUpOn(t *testing.T) {
	b := open(t, servers.Proxy(t, s3Server.URL(t), func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := b.List(ctx, "a/", "", 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the caller's deadline", err)
	}
	b.(wrapped).store.(*s3).stallTimeout = 50 * time.Millisecond
	wantError(t, b.Put(t.Context(), "a", []byte("x")), "was silent")
	_, err := b.List(t.Context(), "a/", "", 1)
	wantError(t, err, "was silent")
}

func TestLargeObjectIsOneUnhashedRequest(t *testing.T) {
	const size = 32 << 20
	var requests atomic.Int32
	b := open(t, servers.Proxy(t, s3Server.URL(t), func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		requests.Add(1)
		if r.ContentLength != size || r.Header.Get("X-Amz-Content-Sha256") != "UNSIGNED-PAYLOAD" ||
			r.Header.Get("Content-Md5") != "" {
			t.Errorf("%s of %d bytes with %v", r.Method, r.ContentLength, r.Header)
		}
		server.ServeHTTP(w, r)
	}))
	must(t, b.Put(t.Context(), "pack", make([]byte, size)))
	if requests.Load() != 1 {
		t.Errorf("%d requests, want 1", requests.Load())
	}
}
