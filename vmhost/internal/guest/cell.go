package guest

import (
	"encoding/json"

	"github.com/berth-sh/berth/protocol"
)

// FirstCellVersion is that of the first agent that runs cells.
const FirstCellVersion = 3

// WarmUpVariable, among an image's own, names a Python file. Its bases have a kernel that has run it.
const WarmUpVariable = "BERTH_WARM_UP"

// Cell makes a [Start] run its Command as code in a context, which the agent makes if it has none of that key.
// The host starts a context's next cell only once the last has ended.
//
// A cell is followed as a process is. Its stdout has a [CellReport] on each line. A kill interrupts it, and
// only ends its kernel if that does not help.
type Cell struct {
	Context  Key               `json:"context"`
	Language protocol.Language `json:"language"`
	// Used says that the context has run code. If the agent lacks it, it went with an earlier machine.
	Used bool `json:"used,omitempty"`
	// Env is the cell's own variables. Those of its Start are the session's.
	Env map[string]string `json:"env,omitempty"`
	// Spare leaves the kernel for the first context that can use it.
	Spare bool `json:"spare,omitempty"`
}

// The exit codes of a cell. One that was stopped has the signal KILL.
const (
	CellSucceeded = iota
	CellFailed
	CellKernelDied
)

// CellReport has one field set, but for Omitted. It is in no way masked.
type CellReport struct {
	Begun  *CellBegun `json:"begun,omitempty"`
	Stdout string     `json:"stdout,omitempty"`
	Stderr string     `json:"stderr,omitempty"`
	// Omitted counts the bytes that are left out before the text, which is then its stream's last.
	Omitted int64 `json:"omitted,omitempty"`
	// Result is a [protocol.CellResult]. Dropped takes the place of those that are past the limits.
	Result  json.RawMessage     `json:"result,omitempty"`
	Dropped bool                `json:"dropped,omitempty"`
	Error   *protocol.CellError `json:"error,omitempty"`
	// KernelEnded says how that came about, as in "was killed for want of memory".
	KernelEnded string `json:"kernel_ended,omitempty"`
	// Unavailable says what the template lacks. Nothing has run.
	Unavailable string `json:"unavailable,omitempty"`
}

// CellBegun comes before anything that a cell's code does.
type CellBegun struct {
	Count     int  `json:"count"`
	Restarted bool `json:"restarted,omitempty"`
}
