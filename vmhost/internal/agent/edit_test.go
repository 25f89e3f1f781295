//go:build linux

package agent

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestPlanEdit(t *testing.T) {
	little := func(text string) string { return string(textFormat{utf16: binary.LittleEndian}.encode(text)) }
	big := func(text string) string { return string(textFormat{utf16: binary.BigEndian}.encode(text)) }
	type edit struct {
		file, old, new, want string
		err                  error
	}
	edits := []edit{
		{"a\nb\n", "b", "c\nd", "a\nc\nd\n", nil},
		{"a\nb", "a\nb", "", "", nil},
		{"a\r\nb\r\n", "b", "c\nd", "a\r\nc\r\nd\r\n", nil},
		{"a\r\nb\r\n", "a\nb", "c\nd", "c\r\nd\r\n", nil},
		{"a\r\nb\r\n", "a\r\nb", "c\nd", "c\r\nd\r\n", nil},
		{"a\r\nb\r\n", "\nb", "\nc", "a\r\nc\r\n", nil},
		{"a\r\nb\nc\n", "b\nc", "d\ne", "a\r\nd\ne\n", nil},
		{"a\nb\r\nc\r\n", "b\nc", "d\ne", "a\nd\r\ne\r\n", nil},
		{"\uFEFFa\n", "a", "b", "\uFEFFb\n", nil},
		{"\uFEFFa\n", "\uFEFFa", "b", "\uFEFFb\n", nil},
		{"\xffa\xfe\x00", "a", "é", "\xffé\xfe\x00", nil},
		{little("\uFEFFa\r\né😀\r\n"), "é😀", "b\nc", little("\uFEFFa\r\nb\r\nc\r\n"), nil},
		{big("\uFEFFa\nb"), "a\n", "", big("\uFEFFb"), nil},
		{little("\uFEFF\u6100\u0100"), "a", "b", "", protocol.ErrNoMatch},
		{"", "a", "b", "", protocol.ErrNoMatch},
		{"a  b", "a b", "c", "", protocol.ErrNoMatch},
		{"aaa", "aa", "b", "", protocol.ErrManyMatches},
		{"a\r\nb a\nb", "a\nb", "c", "", protocol.ErrManyMatches},
	}
	for length := 64<<10 - 2; length < 64<<10+8; length++ { // across the end of the first window
		start := strings.Repeat(".", length)
		edits = append(edits, edit{start + "abcd.", "abcd", "x", start + "x.", nil},
			edit{"abcd" + start + "abcd", "abcd", "x", "", protocol.ErrManyMatches})
	}
	for _, e := range edits {
		from := func(offset int64) io.Reader { return strings.NewReader(e.file[offset:]) }
		change, err := planEdit(protocol.FileEdit{Old: e.old, New: e.new}, from)
		got := e.file[:change.start] + string(change.text) + e.file[change.end:]
		if !errors.Is(err, e.err) || err == nil && got != e.want {
			t.Errorf("in %.40q, %q for %q gave %.40q, %v", e.file, e.new, e.old, got, err)
		}
	}
}
