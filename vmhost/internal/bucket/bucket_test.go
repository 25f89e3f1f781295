package bucket

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/e2e/servers"
)

var s3Server servers.S3Server

// stoppingS3 stops the server before goleak looks, which ends idle connections to it.
type stoppingS3 struct{ *testing.M }

func (m stoppingS3) Run() int {
	defer s3Server.Stop()
	return m.M.Run()
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(stoppingS3{m}) }

func TestFolder(t *testing.T) { runSuite(t, testing.TB.TempDir) }
func TestS3(t *testing.T)     { runSuite(t, s3Server.URL) }

func runSuite(t *testing.T, newURL func(testing.TB) string) {
	for name, test := range map[string]func(t *testing.T, url string){
		"ReturnsWhatWasPut":      testReturnsWhatWasPut,
		"FoldersAreNotObjects":   testFoldersAreNotObjects,
		"SwapNeedsTheCurrentTag": testSwapNeedsTheCurrentTag,
		"OneCreateWins":          testOneCreateWins,
		"RacingSwapsLoseNothing": testRacingSwapsLoseNothing,
		"ReadersSeeWholeObjects": testReadersSeeWholeObjects,
		"ListsInByteOrder":       testListsInByteOrder,
		"ListsPastOneServerPage": testListsPastOneServerPage,
		"RefusesInvalidRequests": testRefusesInvalidRequests,
		"LimitsObjectSize":       testLimitsObjectSize,
		"StopsWithItsContext":    testStopsWithItsContext,
		"PassesCheck":            testPassesCheck,
	} {
		t.Run(name, func(t *testing.T) { test(t, newURL(t)) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

// open returns a patient bucket: SeaweedFS puts racing writers to sleep for seconds, more so on a busy machine.
func open(t *testing.T, url string) Bucket {
	t.Helper()
	if service, ok := standIns.Load(url); ok {
		return openAt(t, url, service.(http.Handler))
	}
	b, err := Open(t.Context(), url)
	must(t, err)
	if s, ok := b.(wrapped).store.(*s3); ok {
		s.stallTimeout = time.Minute
	}
	return b
}

func wantObject(t *testing.T, b Bucket, key string, want []byte) ETag {
	t.Helper()
	got, tag, err := b.Get(t.Context(), key)
	must(t, err)
	if !bytes.Equal(got, want) || tag == "" {
		t.Fatalf("%s holds %.40q with tag %q, want %.40q", key, got, tag, want)
	}
	return tag
}

func wantMissing(t *testing.T, b Bucket, key string) {
	t.Helper()
	if _, _, err := b.Get(t.Context(), key); !errors.Is(err, ErrNotFound) {
		t.Errorf("get %s: got %v, want ErrNotFound", key, err)
	}
}

func wantList(t *testing.T, b Bucket, prefix, after string, limit int, want ...string) {
	t.Helper()
	got, err := b.List(t.Context(), prefix, after, limit)
	must(t, err)
	if !slices.Equal(got, want) {
		t.Errorf("List(%q, %q, %d) = %q, want %q", prefix, after, limit, got, want)
	}
}

func testReturnsWhatWasPut(t *testing.T, url string) {
	b, ctx := open(t, url), t.Context()
	longest := strings.Repeat("k", maxSegmentBytes) + "/" + strings.Repeat("k", maxKeyBytes-maxSegmentBytes-1)
	for _, key := range []string{"top", "a/B_9/c-d.json", longest} {
		wantMissing(t, b, key)
		for _, data := range []string{"\xff\x00\r\n", "", "again"} {
			must(t, b.Put(ctx, key, []byte(data)))
			wantObject(t, open(t, url), key, []byte(data))
		}
		must(t, b.Delete(ctx, key))
		must(t, b.Delete(ctx, key))
		wantMissing(t, b, key)
	}
}

func testFoldersAreNotObjects(t *testing.T, url string) {
	b := open(t, url)
	must(t, b.Put(t.Context(), "a/b/c", []byte("kept")))
	for _, key := range []string{"a", "a/b", "a/b/c/d"} {
		wantMissing(t, b, key)
		must(t, b.Delete(t.Context(), key))
	}
	wantList(t, b, "a/b/c/", "", 10)
	wantObject(t, b, "a/b/c", []byte("kept"))
}

func testSwapNeedsTheCurrentTag(t *testing.T, url string) {
	b, ctx := open(t, url), t.Context()
	const key = "records/one"
	loses := func(old ETag) {
		t.Helper()
		if _, err := b.Swap(ctx, key, old, []byte("second")); !errors.Is(err, ErrConflict) {
			t.Fatalf("swap from %q: got %v, want ErrConflict", old, err)
		}
	}
	first, err := b.Swap(ctx, key, "", []byte("first"))
	must(t, err)
	loses("")
	loses("*")
	second, err := b.Swap(ctx, key, first, []byte("second"))
	must(t, err)
	loses(first)
	if tag := wantObject(t, b, key, []byte("second")); tag != second {
		t.Errorf("Get gave the tag %q, and Swap %q", tag, second)
	}
	must(t, b.Put(ctx, key, []byte("third")))
	loses(second)
	last, err := b.Swap(ctx, key, wantObject(t, b, key, []byte("third")), nil)
	must(t, err)
	must(t, b.Delete(ctx, key))
	loses(last)
	wantMissing(t, b, key)
}

func testOneCreateWins(t *testing.T, url string) {
	for round := range 3 {
		var racers sync.WaitGroup
		var winners atomic.Int32
		for range 4 {
			b := open(t, url)
			racers.Go(func() {
				_, err := b.Swap(t.Context(), fmt.Sprintf("race/%d/record", round), "", []byte("the same bytes"))
				if err == nil {
					winners.Add(1)
				} else if !errors.Is(err, ErrConflict) {
					t.Error(err)
				}
			})
		}
		racers.Wait()
		if winners.Load() != 1 {
			t.Fatalf("%d creates won", winners.Load())
		}
	}
}

// count adds one to the number in the object "counter", n times.
func count(ctx context.Context, b Bucket, n int) error {
	for n > 0 {
		data, tag, err := b.Get(ctx, "counter")
		if err != nil {
			return err
		}
		value, err := strconv.Atoi(string(data))
		if err != nil {
			return err
		}
		_, err = b.Swap(ctx, "counter", tag, []byte(strconv.Itoa(value+1)))
		if err == nil {
			n--
		} else if !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return nil
}

func testRacingSwapsLoseNothing(t *testing.T, url string) {
	buckets := []Bucket{open(t, url), open(t, url), open(t, url)}
	must(t, buckets[0].Put(t.Context(), "counter", []byte("0")))
	var racers sync.WaitGroup
	for _, b := range slices.Repeat(buckets, 2) {
		racers.Go(func() {
			if err := count(t.Context(), b, 10); err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	wantObject(t, buckets[0], "counter", []byte("60"))
}

func testReadersSeeWholeObjects(t *testing.T, url string) {
	b := open(t, url)
	const size = 256 << 10
	must(t, b.Put(t.Context(), "object", make([]byte, size)))
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for fill := range byte(20) {
			if err := b.Put(t.Context(), "object", bytes.Repeat([]byte{fill}, size)); err != nil {
				t.Error(err)
			}
		}
	})
	for range 40 {
		data, _, err := b.Get(t.Context(), "object")
		must(t, err)
		if len(data) != size || bytes.Count(data, data[:1]) != size {
			t.Fatalf("read a mixed or partial object of %d bytes", len(data))
		}
	}
}

func testListsInByteOrder(t *testing.T, url string) {
	b := open(t, url)
	// '-' and '.' sort before '/', so a walk folder by folder gets these wrong.
	keys := []string{
		"p/0", "p/Z", "p/_", "p/a-b-c", "p/a-b/x", "p/a-b/y", "p/a-c", "p/a.b", "p/a.c/x", "p/a/b-c", "p/a/b.c/d",
		"p/a/b/c", "p/a/b/d/e", "p/a/c", "p/a0", "p/ab/c", "p/b/a/a", "p/b/b", "p/z",
	}
	outside := []string{"o/x", "p-q/x", "p.q", "pq/x", "q/x"}
	for _, key := range slices.Concat(outside, keys, []string{"p/gone/x"}) {
		must(t, b.Put(t.Context(), key, []byte(key)))
	}
	must(t, b.Delete(t.Context(), "p/gone/x"))

	unstored := []string{"", "p", "p/a", "p/a-", "p/a/b", "p/a/bb/x", "p/b", "p/gone/x", "p/z/x", "p/zz"}
	for _, after := range slices.Concat(keys, outside, unstored) {
		rest := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key <= after })
		for _, limit := range []int{1, 2, 3, 7, math.MaxInt} {
			wantList(t, b, "p/", after, limit, rest[:min(limit, len(rest))]...)
		}
	}
	wantList(t, b, "p/a/b/", "", 10, "p/a/b/c", "p/a/b/d/e")
	wantList(t, b, "p/gone/", "", 10)
	wantList(t, b, "never/", "", 10)
}

func testListsPastOneServerPage(t *testing.T, url string) {
	b := open(t, url)
	var keys []string
	for i := range maxPageKeys + 50 {
		keys = append(keys, fmt.Sprintf("many/%02d/%04d", i/30, i))
	}
	var writers sync.WaitGroup
	for part := range slices.Chunk(keys, 100) {
		writers.Go(func() {
			for _, key := range part {
				if err := b.Put(t.Context(), key, nil); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	wantList(t, b, "many/", "", 2*maxPageKeys, keys...)
	wantList(t, b, "many/", keys[9], maxPageKeys+5, keys[10:maxPageKeys+15]...)
}

func testRefusesInvalidRequests(t *testing.T, url string) {
	b, ctx := open(t, url), t.Context()
	for _, key := range []string{
		"", "/", "/a", "a/", "a//b", ".", "..", "../a", "a/../b", "a/.b", lockFile, "a b", "a\n", "a\x00", `a\b`,
		"a?b", "a%2Fb", "é", strings.Repeat("a", maxSegmentBytes+1), strings.Repeat("a/", maxKeyBytes/2) + "a",
	} {
		_, _, getErr := b.Get(ctx, key)
		_, swapErr := b.Swap(ctx, key, "", nil)
		_, listErr := b.List(ctx, key+"/", "", 1)
		for _, err := range []error{getErr, swapErr, listErr, b.Put(ctx, key, nil), b.Delete(ctx, key)} {
			wantError(t, err, "invalid key")
		}
	}
	_, err := b.List(ctx, "a", "", 1)
	wantError(t, err, "invalid prefix")
	_, err = b.List(ctx, "a/", "a/../b", 1)
	wantError(t, err, "invalid key")
	_, err = b.List(ctx, "a/", "", 0)
	wantError(t, err, "invalid limit")
}

func testLimitsObjectSize(t *testing.T, url string) {
	b := open(t, url)
	data := make([]byte, MaxObjectBytes+1)
	rand.Read(data)
	must(t, b.Put(t.Context(), "large", data[1:]))
	wantError(t, b.Put(t.Context(), "large", data), "at most 64 MiB")
	_, err := b.Swap(t.Context(), "other", "", data)
	wantError(t, err, "at most 64 MiB")
	wantObject(t, b, "large", data[1:])

	must(t, b.(wrapped).store.Put(t.Context(), "foreign", data))
	_, _, err = b.Get(t.Context(), "foreign")
	wantError(t, err, "at most 64 MiB")
}

func testStopsWithItsContext(t *testing.T, url string) {
	b := open(t, url)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, listErr := b.List(ctx, "a/", "", 1)
	for _, err := range []error{listErr, b.Put(ctx, "a/b", nil)} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
	}
	wantMissing(t, b, "a/b")
}

func testPassesCheck(t *testing.T, url string) {
	b := open(t, url)
	must(t, Check(t.Context(), b))
	wantList(t, b, "checks/", "", 10)
}
