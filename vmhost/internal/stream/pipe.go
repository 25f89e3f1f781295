package stream

import (
	"math"

	"github.com/berth-sh/berth/protocol"
)

// pipeLead is how far a piped command may be ahead of its owner and still get a new window.
const pipeLead = 512 << 10

// Pipe makes a new log wait for one reader, its owner, whether that is attached or not. It trims nothing that the
// owner may still ask for, and a command's keeps nothing else.
func (l *Log) Pipe() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.piped = true
}

// ClosePipe says that the owner will not come back, and so lets the writer go on.
func (l *Log) ClosePipe() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taken = math.MaxInt64
	l.wakeWriter()
}

// Own makes this the reader that a piped log waits for.
func (r *Reader) Own() {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.owner = true
	r.moveTo(r.next)
}

// aheadOfOwner reports whether the writer must wait for the owner of a piped log.
func (l *Log) aheadOfOwner() bool {
	lead := int64(pipeLead)
	if l.terminal != nil {
		lead = terminalLead
	}
	return l.piped && l.end-l.taken > lead
}

// pipeTrimPoint spares what was on its way to the owner, which asks for that again after a cut.
func (l *Log) pipeTrimPoint() int64 {
	cut := l.end
	if l.terminal != nil {
		cut -= l.retain
	}
	return min(cut, l.taken-protocol.PipeWindow)
}
