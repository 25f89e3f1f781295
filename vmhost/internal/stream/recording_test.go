package stream

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/screen"
)

func record(t *testing.T, l *Log) (header string, events []string) {
	var cast strings.Builder
	must(t, l.Record(t.Context(), &cast))
	lines := strings.Split(strings.TrimSuffix(cast.String(), "\n"), "\n")
	return lines[0], lines[1:]
}

func played(t *testing.T, events []string) (output []byte) {
	for _, line := range events {
		var event [3]any
		must(t, json.Unmarshal([]byte(line), &event))
		output = append(output, event[2].(string)...)
	}
	return output
}

func TestRecordingHasTimesSizesAndWholeCharacters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLog(&small, 1<<20)
		for _, part := range []string{"<a\xe2", "\x82", "\xac\xf0\x9f\x98", "\x80\xff!"} {
			l.Append(t.Context(), []byte(part))
			time.Sleep(500 * time.Millisecond)
		}
		l.Resize(large)
		l.Append(t.Context(), []byte("\r\n"))
		header, events := record(t, l)
		const wantHeader = `{"env":{"TERM":"xterm-256color"},"height":24,"idle_time_limit":2,` +
			`"timestamp":946684800,"version":2,"width":80}`
		const want = `[0,"o","<a"] [1,"o","€"] [1.5,"o","😀\ufffd!"] [2,"r","137x43"] [2,"o","\r\n"]`
		if got := strings.Join(events, " "); header != wantHeader || got != want {
			t.Errorf("got %s %s\nwant %s %s", header, got, wantHeader, want)
		}
	})
}

func TestRecordingOfALongSessionKeepsEveryCharacter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text, times = "€€€", maxStamps + 100
		l := NewLog(&small, 1<<20)
		for range times {
			l.Append(t.Context(), []byte(text))
			time.Sleep(time.Second)
		}
		_, events := record(t, l)
		if string(played(t, events)) != strings.Repeat(text, times) || len(events) > maxStamps {
			t.Errorf("%d events hold %d bytes of %d", len(events), len(played(t, events)), l.End())
		}
	})
}

func TestRecordingOfATrimmedLogPlaysToTheSameScreen(t *testing.T) {
	m := newMirrored(t)
	m.print("long gone from the log")
	m.flood(trimSlack + 2*segmentBytes)
	_, events := record(t, m.log)
	output, player := played(t, events), screen.New(small)
	_, _ = player.Write(output)
	if len(output) > trimSlack || !bytes.Equal(player.Repaint(), m.screen.Repaint()) {
		t.Errorf("%d bytes play to %q, want %q", len(output), player.Repaint(), m.screen.Repaint())
	}
}
