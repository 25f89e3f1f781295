package stream

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth-sh/berth/protocol"
)

func TestResentInputIsAppliedOnce(t *testing.T) {
	const capacity = 20
	typed := noise(4096)
	rapid.Check(t, func(t *rapid.T) {
		var in Input
		var want, taken []byte
		accepted := map[string]int{}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				writer := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "writer")
				next := accepted[writer]
				offset := rapid.IntRange(max(0, next-30), next).Draw(t, "offset")
				end := min(len(typed), offset+rapid.IntRange(0, 40).Draw(t, "size"))
				unseen, err := in.Unseen(writer, int64(offset), typed[offset:end])
				must(t, err)
				n := max(0, min(end-next, capacity-len(want)+len(taken)))
				want, accepted[writer] = append(want, typed[next:next+n]...), next+n
				if got := in.Accept(writer, unseen, capacity); got != n || in.Accepted(writer) != int64(next+n) {
					t.Fatalf("accepted %d bytes, up to %d; want %d, up to %d", got, in.Accepted(writer), n, next+n)
				}
			},
			"take": func(t *rapid.T) {
				start, data := in.From(0)
				n := rapid.IntRange(0, len(data)).Draw(t, "taken")
				taken = append(taken, data[:n]...)
				in.Taken(start + int64(n))
				in.Taken(start) // a late acknowledgement
			},
			"pause": func(t *rapid.T) {
				stored, err := json.Marshal(in)
				must(t, err)
				in = Input{}
				must(t, json.Unmarshal(stored, &in))
			},
			"": func(t *rapid.T) {
				start, queued := in.From(0)
				if start != int64(len(taken)) || !bytes.HasPrefix(want, taken) || !bytes.Equal(want[start:], queued) {
					t.Fatalf("the process gets %x then %x at %d, want %x", taken, queued, start, want)
				}
			},
		})
	})
}

func TestInputAfterAGapIsRefused(t *testing.T) {
	var in Input
	in.Accept("a", []byte("abc"), 10)
	if _, err := in.Unseen("a", 4, []byte("e")); !errors.Is(err, protocol.ErrInputGap) {
		t.Errorf("got %v", err)
	}
}

func TestGuestCannotTakeInputThatWasNeverSent(t *testing.T) {
	var in Input
	in.Accept("a", []byte("abc"), 10)
	in.Taken(math.MaxInt64)
	in.Accept("a", []byte("d"), 10)
	if start, data := in.From(0); start != 3 || string(data) != "d" {
		t.Errorf("got %q at %d", data, start)
	}
}

func TestWriterThatWroteLongestAgoIsForgotten(t *testing.T) {
	var in Input
	for i := range MaxWriters {
		in.Accept(strconv.Itoa(i), []byte("x"), 1<<10)
	}
	in.Accept("0", []byte("x"), 1<<10)
	in.Accept("new", []byte("x"), 1<<10)
	for writer, want := range map[string]int64{"0": 2, "1": 0, "2": 1, "new": 1} {
		if got := in.Accepted(writer); got != want {
			t.Errorf("writer %s is at %d, want %d", writer, got, want)
		}
	}
}
