package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

// chaosWire carries connections to a server, unless it is cut.
type chaosWire struct {
	net.Listener
	cut atomic.Bool
}

func newChaosWire(t *testing.T, server string) *chaosWire {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	wire := &chaosWire{Listener: listener}
	var carrying sync.WaitGroup
	carry := func(to, from net.Conn) {
		defer to.Close()
		defer from.Close()
		for buffer := make([]byte, 16<<10); ; {
			n, err := from.Read(buffer)
			if err != nil || wire.cut.Load() {
				return
			}
			_, _ = to.Write(buffer[:n]) // the other direction finds a failure
		}
	}
	carrying.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", server); err != nil {
				_ = near.Close()
			} else {
				carrying.Go(func() { carry(far, near) })
				carrying.Go(func() { carry(near, far) })
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		carrying.Wait()
	})
	return wire
}

// chaosBucket stands between the hosts and their bucket, and notes each record that the bucket accepts.
type chaosBucket struct {
	url     *url.URL
	history *chaosHistory
	fault   atomic.Pointer[Interceptor]
	harmed  atomic.Int64 // requests
	late    atomic.Pointer[chaosLateWrite]
	// unfenced takes the condition off the late write. Off every write, it would leave to chance
	// which of the hosts that race for a dead one's session goes on to overwrite the harm.
	unfenced atomic.Bool
}

// chaosLateWrite is the record of a session's next pause, held up on its way to the bucket.
type chaosLateWrite struct {
	session         string
	from            atomic.Pointer[chaosHost]
	release, landed chan struct{}
}

func newChaosBucket(t *testing.T, bucketURL string, history *chaosHistory) *chaosBucket {
	parsed, err := url.Parse(bucketURL)
	Must(t, err)
	return &chaosBucket{url: parsed, history: history}
}

// proxy returns the bucket's URL for one host.
func (b *chaosBucket) proxy(t *testing.T, h *chaosHost) string {
	return servers.Proxy(t, b.url.String(), func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		next := server
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/sessions/") &&
			path.Base(r.URL.Path) == "record" {
			// With the body in hand, the write can arrive after its host has given up or died.
			body, err := io.ReadAll(r.Body)
			var record chaos.Record
			if err != nil || json.Unmarshal(body, &record) != nil {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			r = r.WithContext(context.WithoutCancel(r.Context()))
			r.Body = io.NopCloser(bytes.NewReader(body))
			next = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				b.writeRecord(w, r, server, h, record)
			})
		}
		if fault := b.fault.Load(); h.redis.cut.Load() || h.outage.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if fault != nil {
			b.harmed.Add(1)
			(*fault)(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (b *chaosBucket) writeRecord(
	w http.ResponseWriter, r *http.Request, server http.Handler, from *chaosHost, record chaos.Record,
) {
	if late := b.late.Load(); late != nil && late.session == record.ID && record.State == protocol.StatePaused {
		if !late.from.CompareAndSwap(nil, from) {
			w.WriteHeader(http.StatusServiceUnavailable) // so that no second try overtakes it
			return
		}
		defer close(late.landed)
		if <-late.release; b.unfenced.Load() {
			r.Header.Del("If-Match")
			secret, _ := b.url.User.Password()
			// The old signature covered it.
			r = signer.SignV4(*r, b.url.User.Username(), secret, "", b.url.Query().Get("region"))
		}
	}
	answer := httptest.NewRecorder()
	if server.ServeHTTP(answer, r); answer.Code == http.StatusOK {
		b.history.note(chaos.Event{Kind: chaos.Stored, Session: record.ID, Record: record})
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}

// chaosSlowly holds each request for up to that long.
func chaosSlowly(longest time.Duration) Interceptor {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		time.Sleep(rand.N(longest))
		server.ServeHTTP(w, r)
	}
}

// chaosStall holds every request until over is closed.
type chaosStall struct {
	over chan struct{}
	// It begins once a request has come for the machine of each of these sessions.
	awaited []string
	seen    sync.Map
}

func (s *chaosStall) hold(w http.ResponseWriter, r *http.Request, server http.Handler) {
	awaited := slices.IndexFunc(s.awaited, func(id string) bool {
		return r.Method != http.MethodDelete && strings.Contains(r.URL.Path, "/sessions/"+id+"/machine/")
	})
	if awaited >= 0 {
		s.seen.Store(s.awaited[awaited], true)
	}
	if awaited >= 0 || s.begun() {
		<-s.over
	}
	server.ServeHTTP(w, r)
}

func (s *chaosStall) begun() bool {
	return !slices.ContainsFunc(s.awaited, func(id string) bool {
		_, seen := s.seen.Load(id)
		return !seen
	})
}

// chaosFailing fails most requests: some halfway, and some after carrying them out.
func chaosFailing(w http.ResponseWriter, r *http.Request, server http.Handler) {
	switch rand.N(4) {
	case 0:
		server.ServeHTTP(w, r)
	case 1:
		server.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusInternalServerError)
	default:
		FailMidUpload(w, r, server)
	}
}

// keys lists the objects under a prefix.
func (b *chaosBucket) keys(t *testing.T, prefix string) (keys []string) {
	secret, _ := b.url.User.Password()
	store, err := minio.New(strings.TrimPrefix(b.url.Query().Get("endpoint"), "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(b.url.User.Username(), secret, ""), Region: b.url.Query().Get("region"),
		Transport: &http.Transport{DisableKeepAlives: true},
	})
	Must(t, err)
	root := strings.Trim(b.url.Path, "/") + "/"
	for object := range store.ListObjects(Bounded(t), b.url.Host,
		minio.ListObjectsOptions{Prefix: root + prefix, Recursive: true}) {
		Must(t, object.Err)
		keys = append(keys, strings.TrimPrefix(object.Key, root))
	}
	return keys
}
