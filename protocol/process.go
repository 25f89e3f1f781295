package protocol

import "time"

// Status says whether a process runs, or how it ended.
type Status string

// The statuses of a process.
const (
	StatusRunning     Status = "running"
	StatusExited      Status = "exited"
	StatusSignaled    Status = "signaled"
	StatusTimedOut    Status = "timed_out"
	StatusOutOfMemory Status = "out_of_memory"
	StatusCPULimit    Status = "cpu_limit"
	StatusKilled      Status = "killed"
	StatusLost        Status = "lost"
)

// Restart says after which endings a service starts again.
type Restart string

// The choices. Either way, a kill or a timeout ends a service for good.
const (
	RestartAlways    Restart = "always"
	RestartOnFailure Restart = "on_failure" // any ending but the exit code 0
)

// TemplateStartID is the id of the service that a template's start command is.
const TemplateStartID = "template-start"

// Stream names one of a process's outputs. A terminal has only stdout.
type Stream string

// The two streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// Headers of a response that carries output: where it starts, and in which generation.
const (
	OffsetHeader     = "Berth-Offset"
	GenerationHeader = "Berth-Generation"
)

// Size is the size of a terminal in cells.
type Size struct {
	Cols int `json:"cols"`
	Rows int `json:"rows"`
}

// ProcessRequest starts a process: a terminal if PTY is set, else a command.
// A terminal with neither Command nor Argv runs the user's login shell.
type ProcessRequest struct {
	// ID names the process. Starting an id that exists returns that process.
	ID      string            `json:"id,omitempty"`
	Command string            `json:"command,omitempty"`
	Argv    []string          `json:"argv,omitempty"`
	Cwd     string            `json:"cwd,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	// PreferHome, with no Cwd, starts it in its user's home, unless the template has chosen a workdir.
	PreferHome bool `json:"prefer_home,omitempty"`
	// Tag is any text by which the caller knows the process. Unlike an id, several may have it.
	Tag string `json:"tag,omitempty"`
	// Secrets are for this process alone, and cannot be brokered.
	Secrets map[string]Secret `json:"secrets,omitempty"`
	// Timeout counts time awake. Zero is never; nil asks for the default.
	Timeout *Duration `json:"timeout,omitempty"`
	// Stdin keeps a command's input open.
	Stdin bool `json:"stdin,omitempty"`
	// Background lets the session sleep while the command is quiet.
	Background bool  `json:"background,omitempty"`
	PTY        *Size `json:"pty,omitempty"`
	// Restart makes it a service: a background command that starts again when it ends, and on each new machine.
	Restart Restart `json:"restart,omitempty"`
	// Shell names a shell whose folder, variables and functions Command starts with, and leaves for the next.
	Shell string `json:"shell,omitempty"`
	// Watch, in place of a command, reports changes to files: a [FileChange] on each line of stdout.
	Watch *Watch `json:"watch,omitempty"`
	// Pipe ties the process to one attachment.
	Pipe *Pipe `json:"pipe,omitempty"`
	// CPUSeconds lowers the session's limit of that name for this process.
	CPUSeconds int `json:"cpu_seconds,omitempty"`
	// Generation, if set, refuses the start in any other generation.
	Generation int `json:"generation,omitempty"`
}

// Process is the record of a terminal or a command.
type Process struct {
	ID         string `json:"id"`
	Generation int    `json:"generation"`
	Status     Status `json:"status"`
	// ExitCode is set when the process ended by itself, Signal ("TERM") when a signal ended it.
	ExitCode   *int     `json:"exit_code"`
	Signal     string   `json:"signal,omitempty"`
	Command    string   `json:"command,omitempty"`
	Argv       []string `json:"argv,omitempty"`
	Background bool     `json:"background,omitempty"`
	Shell      string   `json:"shell,omitempty"`
	Watch      *Watch   `json:"watch,omitempty"`
	// Cwd and Tag are as the request gave them.
	Cwd string `json:"cwd,omitempty"`
	Tag string `json:"tag,omitempty"`
	// GuestPID is what ps and kill call it in the guest: for a service, its latest run. An old agent reports none.
	GuestPID int `json:"guest_pid,omitempty"`
	// A service is one process, with one output, however often it has been started again. Until RestartAt, unless
	// that is zero, it waits for its next run.
	Restart   Restart   `json:"restart,omitempty"`
	Restarts  int       `json:"restarts,omitempty"`
	RestartAt time.Time `json:"restart_at,omitzero"`
	// PTY is the current size of a terminal.
	PTY       *Size     `json:"pty,omitempty"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	// StdoutBytes and StderrBytes count all output so far, trimmed or not.
	StdoutBytes int64 `json:"stdout_bytes"`
	StderrBytes int64 `json:"stderr_bytes"`
	// Partial marks the output of a process that was cut short.
	Partial         bool    `json:"partial,omitempty"`
	CPUSeconds      float64 `json:"cpu_seconds,omitempty"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes,omitempty"`
}

// Result is an ended process with its output, as a request with wait=true returns it.
type Result struct {
	Process
	// Stdout and Stderr are text. Long output is cut to its head and its tail,
	// with a line between them that says how much is left out.
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// StdoutBase64 and StderrBase64 have the same as exact bytes, only where those are not UTF-8.
	StdoutBase64 []byte `json:"stdout_base64,omitempty"`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
	// Truncated says that StdoutOmitted or StderrOmitted bytes are left out.
	Truncated     bool  `json:"truncated"`
	StdoutOmitted int64 `json:"stdout_omitted,omitempty"`
	StderrOmitted int64 `json:"stderr_omitted,omitempty"`
}

// OutputEvent is the data of a server-sent event named stdout, stderr or gap.
type OutputEvent struct {
	Offset int64  `json:"offset"`
	Text   string `json:"text,omitempty"`
	// Base64 has the exact bytes, only where those are not UTF-8.
	Base64 []byte `json:"base64,omitempty"`
	// Stream and Missed describe a gap, after which the stream goes on at Offset.
	Stream Stream `json:"stream,omitempty"`
	Missed int64  `json:"missed,omitempty"`
}

// ProcessList is the body of GET /v1/sessions/{id}/processes, oldest first.
type ProcessList struct {
	Processes []Process `json:"processes"`
}

// SignalRequest is the body of POST .../processes/{pid}/signal.
type SignalRequest struct {
	// Signal is a name such as "INT" or "SIGINT".
	Signal string `json:"signal"`
}
