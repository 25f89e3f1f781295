package process

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

const headBytes = protocol.DefaultResultBytes / 2

func (p *Process) keepHead(index int, offset int64, data []byte) {
	if offset < headBytes && !p.terminal && !p.private {
		p.mu.Lock()
		defer p.mu.Unlock()
		if int64(len(p.Heads[index])) == offset && !p.isCell() { // a service that was lost has let go of its own
			p.Heads[index] = append(p.Heads[index], data[:min(int64(len(data)), headBytes-offset)]...)
		}
	}
}

// Result keeps the session awake until the process ends, and returns it with up to most bytes of each stream.
func (p *Process) Result(ctx context.Context, most int) (protocol.Result, error) {
	var heads [2][]byte
	err := p.table.await(ctx, func(State) bool {
		heads = p.Heads
		return !p.running()
	})
	// A session that ends takes its processes with it, which is a result too.
	if err != nil && !p.Ended() {
		return protocol.Result{}, err
	}
	var excerpts [2]excerpt
	for i, log := range p.Logs() {
		if excerpts[i], err = readExcerpt(ctx, log, heads[i], int64(most)); err != nil {
			return protocol.Result{}, err
		}
	}
	result := protocol.Result{Process: p.Record()}
	result.StdoutOmitted, result.StderrOmitted = excerpts[0].omitted, excerpts[1].omitted
	result.Truncated = result.StdoutOmitted+result.StderrOmitted > 0
	result.Stdout, result.StdoutBase64 = stream.Text(excerpts[0].joined())
	result.Stderr, result.StderrBase64 = stream.Text(excerpts[1].joined())
	return result, nil
}

// excerpt is the two ends of a stream.
type excerpt struct {
	head, tail []byte
	omitted    int64
}

// readExcerpt takes the head from kept if the log has trimmed it.
func readExcerpt(ctx context.Context, log *stream.Log, kept []byte, most int64) (e excerpt, err error) {
	end := log.End()
	if e.head, err = log.Between(ctx, 0, min(most/2, end)); err != nil {
		return e, err
	}
	if int64(len(e.head)) < min(most/2, end) {
		e.head = kept[:min(int64(len(kept)), most/2)]
	}
	headEnd := int64(len(e.head))
	if e.tail, err = log.Between(ctx, max(headEnd, end-(most-headEnd)), end); err != nil {
		return e, err
	}
	if headEnd+int64(len(e.tail)) < end {
		// Text stays text: neither cut falls inside a character.
		e.head = e.head[:stream.WholeRunes(e.head)]
		for i := 1; i < utf8.UTFMax && len(e.tail) > 0 && !utf8.RuneStart(e.tail[0]); i++ {
			e.tail = e.tail[1:]
		}
		e.omitted = end - int64(len(e.head)+len(e.tail))
	}
	return e, nil
}

func (e excerpt) joined() []byte {
	var mark string
	if e.omitted > 0 {
		mark = fmt.Sprintf("\n[... %d bytes omitted ...]\n", e.omitted)
	}
	return []byte(strings.Join([]string{string(e.head), string(e.tail)}, mark))
}
