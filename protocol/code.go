package protocol

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// Language is that of a context and its cells.
type Language string

// The languages. Each has a default context, whose name is the language's.
const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
	Bash       Language = "bash"
)

// Languages is every language.
var Languages = []Language{Python, JavaScript, TypeScript, Bash}

// Limits on contexts, and on what one cell reports.
const (
	MaxContexts         = 32
	MaxCellTextBytes    = 2 << 20 // of stdout, and of stderr
	MaxCellResults      = 256
	MaxCellResultsBytes = 10 << 20 // all of them, as JSON
)

// CodeRequest runs a cell.
type CodeRequest struct {
	// ID names the cell. Sending an id that exists answers for that cell, and runs nothing.
	ID   string `json:"id,omitempty"`
	Code string `json:"code"`
	// Language is by default the context's, or else Python.
	Language Language `json:"language,omitempty"`
	// Context is made on first use. It is by default the one that is named after the language.
	Context string `json:"context,omitempty"`
	// Timeout counts time awake, from when it is the cell's turn. Zero is never; nil asks for the default.
	Timeout *Duration `json:"timeout,omitempty"`
	// Env is for this cell alone.
	Env map[string]string `json:"env,omitempty"`
	// Cwd and User are for a context that this cell makes. One that exists keeps its Cwd, and refuses another User.
	Cwd  string `json:"cwd,omitempty"`
	User string `json:"user,omitempty"`
}

// Validate returns a problem that names the first thing wrong with r.
func (r *CodeRequest) Validate() error {
	if r.ID != "" && !ValidName(r.ID) {
		return CheckName("cell id", r.ID)
	}
	if len(r.Code) > MaxCommandBytes {
		return ErrLimitExceeded.Errorf("the code has %d bytes; the limit is %d", len(r.Code), MaxCommandBytes)
	}
	if strings.ContainsRune(r.Code, 0) {
		return ErrInvalidRequest.Errorf("code cannot contain a NUL byte")
	}
	if err := CheckEnv(r.Env); err != nil {
		return err
	}
	context := ContextRequest{Name: r.Context, Language: r.Language, Cwd: r.Cwd, User: r.User}
	return context.Validate()
}

// CellStatus says whether a cell runs, or how it ended.
type CellStatus string

// The statuses of a cell. One that has ended in any way but [CellOK] has an error.
const (
	CellRunning     CellStatus = "running" // or waits for earlier cells
	CellOK          CellStatus = "ok"
	CellFailed      CellStatus = "error" // its code raised one
	CellInterrupted CellStatus = "interrupted"
	CellTimedOut    CellStatus = "timed_out"
	CellCPULimit    CellStatus = "cpu_limit"
	CellKernelDied  CellStatus = "kernel_died"
	CellLost        CellStatus = "lost" // with the session's machine
)

// Cell is the record of one piece of code.
type Cell struct {
	ID         string     `json:"id"`
	Context    string     `json:"context"`
	Language   Language   `json:"language"`
	Generation int        `json:"generation"`
	Status     CellStatus `json:"status"`
	// ExecutionCount numbers the cells of a kernel from one. It is zero for a cell that has not begun.
	ExecutionCount int `json:"execution_count"`
	// Restarted says that the context lost its variables, unasked, before this cell, which ran on a new kernel.
	Restarted bool `json:"restarted,omitempty"`
	// KernelEnded says that the kernel ended during this cell, so that the next starts without variables.
	KernelEnded bool `json:"kernel_ended,omitempty"`
	// Truncated says that some text or some results are left out.
	Truncated bool      `json:"truncated"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// Execution is an ended cell with all that it reported.
type Execution struct {
	Cell
	// Stdout and Stderr are cut as those of a [Result] are.
	Stdout  string       `json:"stdout"`
	Stderr  string       `json:"stderr"`
	Results []CellResult `json:"results"`
	Error   *CellError   `json:"error,omitempty"`
}

// CellError is why a cell did not succeed.
type CellError struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Traceback is plain text, and may be empty.
	Traceback string `json:"traceback"`
}

// CellResult is one thing that a cell showed, in each MIME type that it has. A value is a string, which for an
// image other than SVG or for a PDF is base64, or any JSON for a type that ends in "json".
// The one key that is no MIME type is [MainKey].
type CellResult map[string]json.RawMessage

// MainKey is true in the result that is the value of the cell's last expression, and absent from a display.
const MainKey = "main"

// Some types of a [CellResult].
const (
	MIMEText = "text/plain"
	MIMEHTML = "text/html"
	MIMEPNG  = "image/png"
	MIMEJPEG = "image/jpeg"
	MIMEJSON = "application/json"
	// MIMETable is a DataFrame, as a [Table].
	MIMETable = "application/vnd.berth.table+json"
)

// Main reports whether the result is the cell's own value.
func (r CellResult) Main() bool { return string(r[MainKey]) == "true" }

// Text returns the value of a type, or "" unless the result has it as a string.
func (r CellResult) Text(mime string) string {
	var text string
	_ = json.Unmarshal(r[mime], &text) // it then stays empty
	return text
}

// Table is the first rows of a DataFrame. A missing value is null, and a time is in ISO 8601.
type Table struct {
	Columns []string `json:"columns"`
	// Index has a label for each of Rows.
	Index     []json.RawMessage   `json:"index"`
	Rows      [][]json.RawMessage `json:"rows"`
	TotalRows int                 `json:"total_rows"`
}

// CellEventType is the name of a [CellEvent].
type CellEventType string

// The types, each with the field that it sets. A cell that never began has no start. End is always the last.
const (
	CellEventStart  CellEventType = "start"  // Cell
	CellEventStdout CellEventType = "stdout" // Text
	CellEventStderr CellEventType = "stderr" // Text
	CellEventResult CellEventType = "result" // Result
	CellEventError  CellEventType = "error"  // Error
	CellEventEnd    CellEventType = "end"    // Cell
)

// CellEvent is the data of one server-sent event of a cell, whose name is Type.
type CellEvent struct {
	Type CellEventType `json:"type"`
	// ID rises from one event to the next. As Last-Event-ID, it resumes the stream after this one.
	ID     int64      `json:"id"`
	Text   string     `json:"text,omitempty"`
	Result CellResult `json:"result,omitempty"`
	Error  *CellError `json:"error,omitempty"`
	Cell   *Cell      `json:"cell,omitempty"`
}

// ContextRequest creates a context.
type ContextRequest struct {
	// Name is made up if it is empty.
	Name string `json:"name,omitempty"`
	// Language is by default Python, unless Name is that of another.
	Language Language `json:"language,omitempty"`
	// Cwd is where each of its kernels starts, and User whom they run as. The defaults are those of a command.
	Cwd  string `json:"cwd,omitempty"`
	User string `json:"user,omitempty"`
}

// Validate returns a problem that names the first thing wrong with r.
func (r *ContextRequest) Validate() error {
	switch {
	case r.Name != "" && !ValidName(r.Name):
		return CheckName("context", r.Name)
	case r.Language != "" && !slices.Contains(Languages, r.Language):
		return ErrInvalidRequest.Errorf("language must be one of %v, not %.40q", Languages, r.Language)
	case r.Language != "" && r.Name != string(r.Language) && slices.Contains(Languages, Language(r.Name)):
		return ErrInvalidRequest.Errorf("context %q is that language's default, and cannot run %s", r.Name, r.Language)
	case len(r.Cwd) > MaxPathBytes || len(r.User) > MaxNameBytes:
		return ErrLimitExceeded.Errorf("cwd may have %d bytes and user %d", MaxPathBytes, MaxNameBytes)
	case strings.ContainsRune(r.Cwd+r.User, 0):
		return ErrInvalidRequest.Errorf("cwd and user cannot contain a NUL byte")
	}
	return nil
}

// CodeContext is a set of variables, in which cells run one after another.
type CodeContext struct {
	Name     string   `json:"name"`
	Language Language `json:"language"`
	// Cwd and User are as they were asked for.
	Cwd       string    `json:"cwd,omitempty"`
	User      string    `json:"user,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// Busy says that a cell runs in it.
	Busy bool `json:"busy"`
}

// ContextList is the body of GET /v1/sessions/{id}/contexts, oldest first. A default context is in it once used.
type ContextList struct {
	Contexts []CodeContext `json:"contexts"`
}
