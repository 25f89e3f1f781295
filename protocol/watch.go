package protocol

import "strings"

// Watch asks for the changes at a path, whichever folder or file has it from time to time.
type Watch struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitempty"`
	// Ignore has globs, as in a .gitignore in Path. What they match is not reported, nor is a folder entered.
	Ignore []string `json:"ignore,omitempty"`
	// PollWithin, unless zero, holds the changes back until a line of input asks for them.
	// The watch ends once none has come for that long.
	PollWithin Duration `json:"poll_within,omitempty"`
}

// Validate returns a problem that names the first thing wrong with w.
func (w *Watch) Validate() error {
	if len(w.Ignore) > MaxGlobs {
		return ErrLimitExceeded.Errorf("watch.ignore has %d globs; the limit is %d", len(w.Ignore), MaxGlobs)
	}
	for _, glob := range w.Ignore {
		if len(glob) > MaxPatternBytes {
			return ErrLimitExceeded.Errorf("a glob of watch.ignore may have %d bytes", MaxPatternBytes)
		}
		if strings.ContainsRune(glob, 0) {
			return ErrInvalidRequest.Errorf("watch.ignore cannot contain a NUL byte")
		}
	}
	if w.PollWithin < 0 {
		return ErrInvalidRequest.Errorf("watch.poll_within cannot be negative")
	}
	return CheckPath("watch.path", w.Path)
}

// FileChange is one line of a watch's output.
type FileChange struct {
	// Op is "ready" once, first; then "create", "write" (also for a file that another has replaced), "remove",
	// "rename" (Path is the old name; a "create" or a "write" has the new), "chmod", "overflow" when changes
	// were missed, or "unreadable" for a folder in which none can be seen. "polled" ends the answer to a poll.
	Op   string `json:"op"`
	Path string `json:"path"`
	// Poll is the line of input that a "polled" answers.
	Poll string `json:"poll,omitempty"`
}
