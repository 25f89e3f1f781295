package process

import (
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/stream"
)

func TestExcerptIsTheHeadAndTheTail(t *testing.T) {
	const retain = 1 << 20
	long := "head" + strings.Repeat("-", 3*retain) + "tail"
	for _, c := range []struct {
		name, output, kept string
		most               int64
		want               string
	}{
		{"empty", "", "", 8, ""},
		{"shorter than the head", "ab", "", 8, "ab"},
		{"just fits", "abcdefg", "", 7, "abcdefg"},
		{"one byte over", "abcdefghi", "", 8, "abcd\n[... 1 bytes omitted ...]\nfghi"},
		{"none wanted", "abc", "", 0, "\n[... 3 bytes omitted ...]\n"},
		{"a character across the middle of all", "abc€de", "", 8, "abc€de"},
		{"characters across both cuts", "€€€€€", "", 8, "€\n[... 9 bytes omitted ...]\n€"},
		{"trimmed, with its head kept", long, "head--", 8, "head\n[... 3145728 bytes omitted ...]\ntail"},
		{"trimmed, with a short head kept", long, "he", 8, "he\n[... 3145728 bytes omitted ...]\n--tail"},
		{"trimmed, with no head kept", long, "", 4, "\n[... 3145732 bytes omitted ...]\ntail"},
	} {
		t.Run(c.name, func(t *testing.T) {
			log := stream.NewLog(nil, retain)
			log.Append(t.Context(), []byte(c.output))
			e, err := readExcerpt(t.Context(), log, []byte(c.kept), c.most)
			if got := string(e.joined()); err != nil || got != c.want {
				t.Errorf("got %.100q, %v; want %q", got, err, c.want)
			}
		})
	}
}
