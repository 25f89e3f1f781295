// Package cellreport turns what a guest reports of a cell into the events that a caller gets. It trusts nothing
// in that: it bounds every size and count, and masks secrets once the text is no longer escaped or in pieces.
package cellreport

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

const (
	// maxLine has room for one result of the largest size.
	maxLine = protocol.MaxCellResultsBytes + 64
	// maxSaid bounds what the guest has to say about its kernel.
	maxSaid = 1000
	// The bounds of an error's texts. The kernels cut theirs only well past these.
	maxErrorValue = 1 << 20
	maxTraceback  = 16 << 10
)

// Reader takes a cell's [guest.CellReport] lines. An event's id is where its line ends, so reading
// the same lines again gives the same events.
type Reader struct {
	cell  protocol.Cell
	masks func() mask.Set
	emit  func(protocol.CellEvent) error

	offset   int64
	line     []byte
	skipping bool // to the end of a line that is too long, or whose start is missing

	texts       [2]text
	results     int
	resultBytes int
	failure     *protocol.CellError
	kernelEnded string
}

// NewReader returns a reader that calls emit with each event, and stops at its error.
func NewReader(cell protocol.Cell, masks func() mask.Set, emit func(protocol.CellEvent) error) *Reader {
	cell.Status, cell.EndedAt = protocol.CellRunning, time.Time{}
	return &Reader{cell: cell, masks: masks, emit: emit}
}

// Write takes the bytes at an offset. Any that were passed over are lost.
func (r *Reader) Write(offset int64, data []byte) error {
	if offset != r.offset {
		r.offset = offset
		r.skip()
	}
	for part := range bytes.Lines(data) {
		r.offset += int64(len(part))
		if len(r.line)+len(part) > maxLine {
			r.skip()
		}
		if !r.skipping {
			r.line = append(r.line, part...)
		}
		if part[len(part)-1] != '\n' {
			continue
		}
		line, skipped := r.line, r.skipping
		r.line, r.skipping = r.line[:0], false
		if skipped {
			continue
		}
		if err := r.take(line); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) skip() {
	r.line, r.skipping = nil, true
	r.lose()
}

// lose follows a line that cannot be read, which may have had text of either stream.
func (r *Reader) lose() {
	r.cell.Truncated = true
	r.texts[0].cut()
	r.texts[1].cut()
}

func (r *Reader) send(event protocol.CellEvent) error {
	event.ID = r.offset
	return r.emit(event)
}

func (r *Reader) take(line []byte) error {
	var report guest.CellReport
	if json.Unmarshal(line, &report) != nil {
		r.lose()
		return nil
	}
	switch {
	case report.Begun != nil && r.cell.ExecutionCount == 0:
		r.cell.ExecutionCount, r.cell.Restarted = max(1, report.Begun.Count), report.Begun.Restarted
		return r.send(protocol.CellEvent{Type: protocol.CellEventStart, Cell: new(r.cell)})
	case report.Stdout != "":
		return r.takeText(0, report.Stdout, report.Omitted)
	case report.Stderr != "":
		return r.takeText(1, report.Stderr, report.Omitted)
	case report.Result != nil:
		return r.takeResult(report.Result)
	case report.Dropped:
		r.cell.Truncated = true
	case report.Error != nil:
		r.failure = &protocol.CellError{
			Name:      r.said(report.Error.Name, maxSaid),
			Value:     r.said(report.Error.Value, maxErrorValue),
			Traceback: r.said(report.Error.Traceback, maxTraceback),
		}
	case report.KernelEnded != "":
		r.kernelEnded = r.said(report.KernelEnded, maxSaid)
	case report.Unavailable != "" && r.cell.ExecutionCount == 0:
		return protocol.ErrLanguageUnavailable.Errorf("%s", r.said(report.Unavailable, maxSaid))
	}
	return nil
}

// said masks a text, and only then cuts it.
func (r *Reader) said(text string, most int) string {
	text = r.masks().Text(text)
	r.cell.Truncated = r.cell.Truncated || len(text) > most
	return protocol.HeadAndTail(text, most)
}

var textEvents = [2]protocol.CellEventType{protocol.CellEventStdout, protocol.CellEventStderr}

func (r *Reader) takeText(index int, data string, omitted int64) error {
	return r.sendText(index, r.texts[index].write(r.masks(), data, omitted))
}

func (r *Reader) sendText(index int, text string) error {
	r.cell.Truncated = r.cell.Truncated || r.texts[index].truncated
	if text == "" {
		return nil
	}
	return r.send(protocol.CellEvent{Type: textEvents[index], Text: text})
}

func (r *Reader) takeResult(data []byte) error {
	r.results++
	r.resultBytes += len(data)
	if r.results > protocol.MaxCellResults || r.resultBytes > protocol.MaxCellResultsBytes {
		r.cell.Truncated = true
		return nil
	}
	result, whole := readResult(r.masks(), data)
	r.cell.Truncated = r.cell.Truncated || !whole
	if len(result) == 0 {
		return nil
	}
	return r.send(protocol.CellEvent{Type: protocol.CellEventResult, Result: result})
}

// End sends the last events, given the cell's last record and its timeout.
func (r *Reader) End(last protocol.Cell, timeout time.Duration) error {
	if len(r.line) > 0 {
		r.lose()
	}
	for i := range r.texts {
		r.offset++
		if err := r.sendText(i, r.texts[i].flush(r.masks())); err != nil {
			return err
		}
	}
	r.cell.Status, r.cell.EndedAt = last.Status, last.EndedAt
	died := last.Status == protocol.CellKernelDied || last.Status == protocol.CellLost
	r.cell.KernelEnded = died || r.kernelEnded != ""
	r.offset++
	if last.Status != protocol.CellOK {
		if err := r.send(protocol.CellEvent{Type: protocol.CellEventError, Error: r.explain(timeout)}); err != nil {
			return err
		}
	}
	r.offset++
	return r.send(protocol.CellEvent{Type: protocol.CellEventEnd, Cell: &r.cell})
}

// explain returns the error of a cell that has not succeeded. One that was stopped keeps the traceback of where.
func (r *Reader) explain(timeout time.Duration) *protocol.CellError {
	failure := protocol.CellError{Name: "Error", Value: "the cell failed, and what it said of that is gone"}
	if r.failure != nil {
		failure = *r.failure
	}
	switch r.cell.Status {
	case protocol.CellTimedOut:
		failure.Name, failure.Value = "TimeoutError", fmt.Sprintf("the cell ran for its timeout of %s", timeout)
	case protocol.CellInterrupted:
		failure.Name, failure.Value = "Interrupted", "the cell was interrupted"
	case protocol.CellCPULimit:
		failure.Name, failure.Value = "CPULimit", "the cell used all of limits.cpu_seconds"
	case protocol.CellKernelDied:
		failure.Name, failure.Value = "KernelDied", "the cell did not finish"
	case protocol.CellLost:
		failure.Name, failure.Value = "CellLost", "the session's machine ended under the cell"
	default:
		return &failure
	}
	if r.kernelEnded != "" {
		failure.Value += fmt.Sprintf("; its kernel %s, so the context's variables are gone", r.kernelEnded)
	}
	return &failure
}
