package cellreport

import (
	"fmt"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

// text is one of a cell's two streams.
type text struct {
	stream    mask.Stream
	taken     int
	afterCut  bool
	unsure    int // how many of the next bytes may be the rest of a secret whose start was cut off
	truncated bool
	noted     bool // it has said how much was omitted, which it does once
}

// cut says that some text may be missing here. What is held back is the start of a secret, and is dropped.
func (t *text) cut() {
	t.stream, t.afterCut = mask.Stream{}, true
}

// write returns what can be passed on now.
func (t *text) write(masks mask.Set, data string, omitted int64) string {
	if omitted > 0 {
		t.truncated = true
		t.cut()
	}
	if t.afterCut {
		t.afterCut, t.unsure = false, masks.Longest()
	}
	room := protocol.MaxCellTextBytes - t.taken
	if room <= 0 {
		t.truncated = true
		return ""
	}
	overflows := len(data) > room
	data = data[:min(len(data), room)]
	t.taken += len(data)
	passed := t.sure(masks.Write(&t.stream, []byte(data)))
	if overflows {
		t.truncated = true
		t.cut()
	}
	if omitted > 0 && !t.noted {
		t.noted = true
		return fmt.Sprintf("\n[... %d bytes omitted ...]\n%s", omitted, passed)
	}
	return passed
}

func (t *text) flush(masks mask.Set) string {
	if t.truncated && t.taken >= protocol.MaxCellTextBytes {
		return ""
	}
	return t.sure(masks.Flush(&t.stream))
}

func (t *text) sure(passed []byte) string {
	dropped := min(t.unsure, len(passed))
	t.unsure -= dropped
	return strings.ToValidUTF8(string(passed[dropped:]), "")
}
