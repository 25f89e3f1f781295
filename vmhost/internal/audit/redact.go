package audit

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

const (
	masked = "***"
	cutOff = "…"

	maxCommandBytes = 4096
	maxTextBytes    = 1024 // of a path, a source or a detail
	maxWordBytes    = 256  // of any other text
	maxPaths        = 1000
	maxPathsBytes   = 64 << 10
)

// Pattern is a regular expression for text that is never to be shown.
type Pattern string

// halfRepeat is what a variable, where commas separate patterns, leaves of a{2,5}. It would compile, and mask nothing.
var halfRepeat = regexp.MustCompile(`[^\\]\{\d+$`)

func (p Pattern) Check() error {
	if halfRepeat.MatchString(string(p)) {
		return errors.New("the pattern ends inside a repeat; one with a comma must be quoted, in the settings file")
	}
	compiled, err := regexp.Compile(string(p))
	if err == nil && compiled.MatchString("") {
		return errors.New("the pattern matches empty text; use + in place of * or ?")
	}
	return err
}

// Redactor returns what masks every match of the patterns, which have been checked.
func (c Config) Redactor() func(string) string {
	patterns := make([]*regexp.Regexp, len(c.Redact))
	for i, pattern := range c.Redact {
		patterns[i] = regexp.MustCompile(string(pattern))
	}
	return func(text string) string {
		// All look at the same text, so that one's mask cannot hide another's match from it.
		var matches [][]int
		for _, pattern := range patterns {
			matches = append(matches, pattern.FindAllStringIndex(text, -1)...)
		}
		slices.SortFunc(matches, func(a, b []int) int { return cmp.Compare(a[0], b[0]) })
		var out strings.Builder
		done := 0
		for _, match := range matches {
			if match[0] >= done {
				out.WriteString(text[done:match[0]] + masked)
			}
			done = max(done, match[1])
		}
		return out.String() + text[done:]
	}
}

// clean masks an event's text and only then bounds it, since half a secret matches no pattern.
func (t *Trail) clean(e protocol.AuditEvent) protocol.AuditEvent {
	fit := func(most int, fields ...*string) {
		for _, field := range fields {
			*field = t.redact(*field)
			if len(*field) > most {
				start := []byte((*field)[:most-len(cutOff)])
				*field = string(start[:stream.WholeRunes(start)]) + cutOff
				e.Truncated = true
			}
		}
	}
	if !t.config.Commands {
		e.Command = ""
	}
	e.Cursor = ""
	e.Host = cmp.Or(e.Host, t.env.HostName)
	fit(maxCommandBytes, &e.Command)
	fit(maxTextBytes, &e.Path, &e.Source, &e.Detail)
	fit(maxWordBytes, &e.Owner, &e.OwnerIssuer, &e.Subject, &e.Issuer, &e.RequestID)
	fit(maxWordBytes, &e.Host, &e.Template, &e.Process, &e.Name, &e.Address, &e.Registry, &e.Version, &e.Op, &e.Result)
	var paths []string
	size := 0
	for _, path := range e.Paths {
		fit(maxTextBytes, &path)
		size += len(path)
		if size > maxPathsBytes || len(paths) == maxPaths {
			e.Truncated = true
			break
		}
		paths = append(paths, path)
	}
	e.Paths = paths
	return e
}
