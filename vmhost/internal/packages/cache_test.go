package packages

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// age makes every entry older.
func age(t *testing.T, cache *Cache, by time.Duration) {
	entries, err := listFiles(filepath.Join(cache.store.dir, entriesFolder))
	must(t, err)
	for _, entry := range entries {
		must(t, os.Chtimes(cache.store.path(entry.Name()), time.Time{}, entry.ModTime().Add(-by)))
	}
}

// trickle serves the first half at once, and the second when the channel is closed.
// It tells if the host hangs up before.
func (m *mirror) trickle(path, first, second string) (goOn, hungUp chan struct{}) {
	goOn, hungUp = make(chan struct{}), make(chan struct{})
	m.handle(path, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, first)
		w.(http.Flusher).Flush()
		select {
		case <-goOn:
			fmt.Fprint(w, second)
		case <-r.Context().Done():
			close(hungUp)
		}
	})
	return goOn, hungUp
}

func TestAFileIsFetchedOnceForAllWhoShareTheFolder(t *testing.T) {
	m, env := newMirror(t), Environment{Dir: t.TempDir()}
	file := m.publish("a", "content")
	for _, source := range []string{m.URL + "/simple", "cache"} {
		g := newGuest(t, newCacheIn(t, m.config(), env), Options{Tenant: source, Used: 100})
		g.want(200, "content", file)
		if event := g.recorded("pypi a 1.0 allowed " + source); event.Bytes != 7 || g.handler.Used() != 107 {
			t.Errorf("recorded %d bytes and used %d", event.Bytes, g.handler.Used())
		}
	}
	if n := len(m.asked("/files/")); n != 1 {
		t.Errorf("fetched %d times", n)
	}
}

func TestAMismatchIsNeitherServedNorKept(t *testing.T) {
	m := newMirror(t)
	g, file := guestWith(t, newCache(t, m.config()), protocol.Packages{}), m.publish("a", "content")
	m.put("/files/a-1.0.tar.gz", "tampered")
	status := g.open(http.MethodGet, file).Status
	if status != "424 Berth: a-1.0.tar.gz does not match the registry's sha256 hash" {
		t.Errorf("the status line is %q", status)
	}
	g.recorded("pypi a 1.0 failed " + m.URL + "/simple")
	if drafts, _ := listFiles(filepath.Join(g.handler.cache.store.dir, draftsFolder)); len(drafts) > 0 {
		t.Error("the draft stayed")
	}
	m.publish("a", "content")
	g.want(200, "content", file)
}

func TestASlowDownloadIsSharedAndWholeOnlyIfItsHashHolds(t *testing.T) {
	for second, whole := range map[string]bool{"second": true, "broken": false} {
		m := newMirror(t)
		cache, file := newCache(t, m.config()), m.publish("a", "first second")
		cache.streamAfter = 0
		goOn, _ := m.trickle("/files/a-1.0.tar.gz", "first ", second)
		var bodies []io.ReadCloser
		for range 3 {
			body := guestWith(t, cache, protocol.Packages{}).open(http.MethodGet, file).Body
			_, err := io.ReadFull(body, make([]byte, len("first")))
			must(t, err)
			bodies = append(bodies, body)
		}
		bodies[0].Close() // the one who began it
		close(goOn)
		for _, body := range bodies[1:] {
			if rest, err := io.ReadAll(body); (err == nil) != whole || (string(rest) == " "+second) != whole {
				t.Errorf("%s: got %q, %v", second, rest, err)
			}
		}
		if n := len(m.asked("/files/")); n != 1 {
			t.Errorf("fetched %d times", n)
		}
	}
}

func TestADownloadThatNobodyWantsStopsAndCounts(t *testing.T) {
	m := newMirror(t)
	cache, file := newCache(t, m.config()), m.publish("a", "first second")
	cache.streamAfter = 0
	_, hungUp := m.trickle("/files/a-1.0.tar.gz", "first ", "second")
	g := guestWith(t, cache, protocol.Packages{})
	body := g.open(http.MethodGet, file).Body
	_, err := io.ReadFull(body, make([]byte, len("first")))
	must(t, err)
	body.Close()
	<-hungUp
	g.recorded("pypi a 1.0 failed " + m.URL + "/simple")
	if used := g.handler.Used(); used != int64(len("first ")) {
		t.Errorf("used %d bytes", used)
	}
}

func TestASessionsBytesAreCapped(t *testing.T) {
	m := newMirror(t)
	cache := newCache(t, m.config())
	g := newGuest(t, cache, Options{Limit: 1 << 20, Used: 1<<20 - 10})
	small := m.publish("small", "123456")
	g.want(403, "limit of 1 MiB", m.publish("large", "12345678901"))
	g.recorded("pypi large 1.0 refused")
	g.want(200, "123456", small)
	g.want(403, "limit of 1 MiB", small)

	endless := m.publish("endless", "")
	_, hungUp := m.trickle("/files/endless-1.0.tar.gz", "12345", "")
	g.want(403, "limit of 1 MiB", endless)
	<-hungUp
	if used := g.handler.Used(); used != 1<<20-4 {
		t.Errorf("used %d bytes", used)
	}
}

func TestTheLeastRecentlyUsedFilesAreEvicted(t *testing.T) {
	m := newMirror(t)
	config := m.config()
	config.CacheMiB = 1
	cache := newCache(t, config)
	g, content := guestWith(t, cache, protocol.Packages{}), strings.Repeat("x", 400<<10)
	abandonedDraft, err := cache.store.newDraft()
	must(t, err)
	abandonedDraft.Close()
	must(t, os.Chtimes(abandonedDraft.Name(), time.Time{}, time.Now().Add(-2*abandoned)))
	for _, name := range strings.Fields("a b a c a b") {
		g.want(200, "x", m.publish(name, content))
		age(t, cache, time.Hour)
	}
	if a, b := len(m.asked("/files/a")), len(m.asked("/files/b")); a != 1 || b != 2 {
		t.Errorf("a was fetched %d times and b %d, want 1 and 2", a, b)
	}
	if _, err := os.Stat(abandonedDraft.Name()); err == nil {
		t.Error("the abandoned draft stayed")
	}
	g.want(424, "larger than the host's limit", m.publish("huge", strings.Repeat(content, 3)))
}

func TestAnOldIndexStandsInOnlyDuringAnOutage(t *testing.T) {
	m := newMirror(t)
	cache, file := newCache(t, m.config()), m.publish("a", "content")
	g := guestWith(t, cache, protocol.Packages{})
	g.want(200, "content", file)
	age(t, cache, time.Hour)
	for upstream, want := range map[int]int{503: 200, 401: 424, 404: 404} {
		m.handle("/simple/a/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(upstream) })
		g.want(want, "", file)
	}
}
