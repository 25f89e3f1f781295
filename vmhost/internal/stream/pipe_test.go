package stream

import (
	"bytes"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestPipedLogWaitsForItsOwnerAndKeepsLittleElse(t *testing.T) {
	const window = 256 << 10
	output := noise(8 << 20)
	s, l := newStorage(t), NewLog(nil, 64<<20)
	l.Pipe()
	wake := make(chan struct{}, 1)
	fill := func() {
		for l.End() < int64(len(output)) && l.HasRoom(window, wake) {
			l.Append(t.Context(), output[l.End():][:window])
		}
	}
	for sent := int64(0); sent < int64(len(output)); sent = l.End() {
		fill()
		if ahead := l.End() - sent; ahead > pipeLead+window {
			t.Fatalf("with its owner away, the log ran %d bytes ahead", ahead)
		}
		if most := int64(protocol.PipeWindow + pipeLead + trimSlack + 2*window); l.Weight() > most {
			t.Fatalf("the log keeps %d bytes", l.Weight())
		}
		l = s.pauseAndWake(l)
		// A cut lost all that was on its way.
		from := max(0, sent-protocol.PipeWindow)
		owner := follow(t, l, from)
		owner.Own()
		if !bytes.Equal(drain(t, owner), output[from:l.End()]) {
			t.Fatalf("the output from %d differs", from)
		}
		owner.Close()
	}

	l.ClosePipe()
	l.Append(t.Context(), output)
	if !l.HasRoom(window, wake) || l.Weight() > trimSlack {
		t.Errorf("a closed pipe holds back its writer, or keeps %d bytes", l.Weight())
	}
}
