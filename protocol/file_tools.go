package protocol

import (
	"fmt"
	"io/fs"
	"strings"
)

// Limits of the file tools.
const (
	MaxGlobs        = 64   // in one list
	MaxPatternBytes = 1024 // of a glob, or of what a search looks for
	MaxMatches      = 1000
	DefaultMatches  = 100
	MaxContextLines = 10
	MaxMatchBytes   = 500 // shown of one line
	MaxSkippedFiles = 100 // named in one answer
)

// SkippedFile is something below a folder that could not be read, or not all of it.
type SkippedFile struct {
	Path   string `json:"path"`
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
}

// SkippedFiles is what a list, a search or an archive lacks.
type SkippedFiles struct {
	// Skipped has the first of them, and SkippedCount counts all.
	Skipped      []SkippedFile `json:"skipped,omitempty"`
	SkippedCount int           `json:"skipped_count,omitempty"`
}

// Skip counts one more, and names it if there is room.
func (s *SkippedFiles) Skip(file SkippedFile) {
	const maxText = 16 << 10
	s.SkippedCount++
	text := 0
	for _, named := range s.Skipped {
		text += len(named.Path) + len(named.Detail)
	}
	if len(s.Skipped) < MaxSkippedFiles && text < maxText {
		s.Skipped = append(s.Skipped, file)
	}
}

// Err returns nil if nothing was skipped, and otherwise a [*SkippedError].
func (s SkippedFiles) Err() error {
	if s.SkippedCount == 0 && len(s.Skipped) == 0 {
		return nil
	}
	return &SkippedError{s}
}

// SkippedError ends work on a folder that was done for all but some files.
type SkippedError struct{ SkippedFiles }

func (e *SkippedError) Error() string { return e.Unwrap().Error() }

// Unwrap returns a problem that names the files, and has the code of the first.
func (e *SkippedError) Unwrap() error {
	const maxNamed = 10
	var names []string
	for _, file := range e.Skipped[:min(len(e.Skipped), maxNamed)] {
		names = append(names, fmt.Sprintf("%.300q: %.200q", file.Path, file.Detail))
	}
	if more := e.SkippedCount - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	code := ErrConflict
	if len(e.Skipped) > 0 && ValidName(string(e.Skipped[0].Code)) {
		code = e.Skipped[0].Code
	}
	return code.Errorf("everything was read but %s", strings.Join(names, ", "))
}

// SearchMatch is one line that a search found.
type SearchMatch struct {
	Path string `json:"path"`
	// Line counts from 1.
	Line int `json:"line"`
	// Text has no line ending. Of a long line, it is the part around the match.
	Text   string   `json:"text"`
	Before []string `json:"before,omitempty"`
	After  []string `json:"after,omitempty"`
	// Cut means that one of these lines is longer than is shown.
	Cut bool `json:"cut,omitempty"`
}

// SearchResult is what a search found, in the order of a recursive list.
type SearchResult struct {
	Matches []SearchMatch `json:"matches"`
	// Truncated means that the search stopped at its limit of matches, bytes or time. NextCursor goes on with it.
	Truncated  bool   `json:"truncated"`
	NextCursor string `json:"next_cursor,omitempty"`
	SkippedFiles
}

// FileEdit replaces text that occurs once in a file.
type FileEdit struct {
	Old string `json:"old"`
	New string `json:"new"`
}

// FileWrite is how a file is to be written. Its zero value is the default.
type FileWrite struct {
	Mode fs.FileMode
	// IfVersion, unless empty, is the version that the file must have. With IfAbsent it must not exist.
	IfVersion string
	IfAbsent  bool
}

// ValidFileVersion reports whether text could be a [FileInfo.Version].
func ValidFileVersion(text string) bool {
	const digits = 64
	return len(text) == digits && strings.Trim(text, "0123456789abcdef") == ""
}
