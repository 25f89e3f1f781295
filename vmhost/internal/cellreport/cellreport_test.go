package cellreport

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

const secret = `top"sécret<1>`

// read gives a reader the lines in pieces of a size, and returns its events.
func read(t testing.TB, lines string, piece int) (events []protocol.CellEvent, err error) {
	masks := mask.NewSet([]string{secret, "123456789", "true", "AAAA", "plain", "1 'st'\nsecond\nlast"}, nil).ForCells()
	r := NewReader(protocol.Cell{}, func() mask.Set { return masks }, func(event protocol.CellEvent) error {
		if len(events) > 0 && event.ID <= events[len(events)-1].ID {
			t.Errorf("event %d follows %d", event.ID, events[len(events)-1].ID)
		}
		events = append(events, event)
		return nil
	})
	var offset int64
	for data := range slices.Chunk([]byte(lines), piece) {
		if err := r.Write(offset, data); err != nil {
			return events, err
		}
		offset += int64(len(data))
	}
	err = r.End(protocol.Cell{Status: protocol.CellOK}, time.Minute)
	return events, err
}

// summary is the text and the results of events, and whether they say that there was more.
func summary(events []protocol.CellEvent) (shown string, truncated bool) {
	var all strings.Builder
	for _, event := range events {
		all.WriteString(event.Text)
		if event.Result != nil {
			result, _ := json.Marshal(event.Result)
			all.Write(result)
		}
	}
	return all.String(), events[len(events)-1].Cell.Truncated
}

func TestWhatAGuestReportsIsMaskedAndChecked(t *testing.T) {
	for name, c := range map[string]struct {
		lines, shown string
		truncated    bool
	}{
		"a secret in pieces": {
			`{"stdout":"a top\"s"}` + "\n" + `{"stdout":"\u00e9cret<1> top"}`, "a ************** top", false,
		},
		"a secret as JSON and as HTML": {
			`{"stdout":"top\\\"s\\u00e9cret<1> top\"sécret&lt;1&gt;"}`,
			"******************* ********************", false,
		},
		"a secret in a result": {
			`{"result":{"application/json":{"\u0074op\"sécret<1>":[9007199254740993]}}}`,
			`{"application/json":{"**************":[9007199254740993]}}`, false,
		},
		"a secret as a number": {
			`{"result":{"application/json":[123456789],"text/plain":"123456789"}}`, `{"text/plain":"*********"}`, true,
		},
		"a cut inside a secret": {
			`{"stdout":"a top\"s"}` + "\n" + `{"stdout":"cret<1>` + strings.Repeat(".", 21) + `z","omitted":2}`,
			"a \n[... 2 bytes omitted ...]\nz", true,
		},
		"a secret as a literal for each line": {
			`{"stdout":"\"1 'st'\\n\" +\n 'second\\n' +\n 'last' second last"}`,
			"\"********* +\n '********* +\n *****' second last", false,
		},
		"secrets that are there by chance": {
			`{"result":{"image/png":"AAAA","main":true,"text/plain":"true"}}`,
			`{"image/png":"AAAA","main":true,"text/plain":"****"}`, false,
		},
		"a result of which nothing is left": {`{"result":{"text/plain":[]}}` + "\n" + `{"result":{}}`, "", true},
		"types that are none": {
			`{"result":{"x":"y","main":1,"image/png":{},"text/plain":"ok"}}`, `{"text/plain":"ok"}`, true,
		},
		"a result that is no object": {`{"result":[1]}`, "", true},
		"a line that is not whole":   {`{"result":{"text/pl}` + "\n" + `{"result":{"a/b":1}}`, `{"a/b":1}`, true},
	} {
		for _, piece := range []int{1, 1 << 10} {
			events, err := read(t, c.lines+"\n", piece)
			if err != nil {
				t.Fatal(err)
			}
			if shown, truncated := summary(events); shown != c.shown || truncated != c.truncated {
				t.Errorf("%s: got %q, truncated: %t", name, shown, truncated)
			}
		}
	}
}

func TestAGuestThatIgnoresTheLimitsIsHeldToThem(t *testing.T) {
	text := fmt.Sprintf("{\"stderr\":%q}\n", strings.Repeat("x", 700<<10))
	for name, c := range map[string]struct {
		lines string
		bytes int
	}{
		"text":    {strings.Repeat(text, 4), protocol.MaxCellTextBytes},
		"notes":   {strings.Repeat(`{"stdout":"x","omitted":1}`+"\n", 9), len("\n[... 1 bytes omitted ...]\n")},
		"results": {strings.Repeat(`{"result":{"a/b":1}}`+"\n", 1000), protocol.MaxCellResults * len(`{"a/b":1}`)},
		"a line":  {`{"stdout":"` + strings.Repeat("x", maxLine) + "\"}\n", 0},
	} {
		events, err := read(t, c.lines, 64<<10)
		if shown, truncated := summary(events); err != nil || len(shown) != c.bytes || !truncated {
			t.Errorf("%s: got %d bytes, truncated: %t, and %v", name, len(shown), truncated, err)
		}
	}
}

func TestALongErrorIsMaskedAndThenKeepsItsEnds(t *testing.T) {
	head := strings.Repeat("x", maxTraceback/2-4)
	report, _ := json.Marshal(guest.CellReport{Error: &protocol.CellError{Traceback: head + secret + head + head}})
	masks := mask.NewSet([]string{secret}, nil).ForCells()
	r := NewReader(protocol.Cell{}, func() mask.Set { return masks }, nil)
	if err := r.Write(0, append(report, '\n')); err != nil {
		t.Fatal(err)
	}
	got := r.failure.Traceback
	if !strings.HasPrefix(got, head+"****\n[...") || !strings.HasSuffix(got, head) || !r.cell.Truncated {
		t.Errorf("got %q, truncated: %t", strings.ReplaceAll(got, head, "HEAD"), r.cell.Truncated)
	}
}

func TestOnlyACellThatHasNotBegunCanBeRefused(t *testing.T) {
	const refusal = `{"unavailable":"install it"}` + "\n"
	if _, err := read(t, refusal, 100); !errors.Is(err, protocol.ErrLanguageUnavailable) {
		t.Errorf("got %v", err)
	}
	if _, err := read(t, `{"begun":{"count":1}}`+"\n"+refusal, 100); err != nil {
		t.Errorf("got %v", err)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(`{"result":{"application/json":{"a\\":["\"",1e999]},"main":true}}` + "\n")
	f.Add(`{"stdout":"top","omitted":1}` + "\n")
	f.Fuzz(func(t *testing.T, lines string) {
		events, _ := read(t, lines, 7)
		if _, err := json.Marshal(events); err != nil {
			t.Error(err)
		}
	})
}
