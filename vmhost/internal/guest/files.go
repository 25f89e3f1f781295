package guest

import (
	"cmp"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
)

const (
	// maxPatternSteps bounds what a regular expression compiles to, and so its memory and its time for each byte.
	maxPatternSteps = 2000
	maxCursorBytes  = 8 * protocol.MaxPathBytes
	// maxReportedBytes is the most in a path or a detail: a folder and a name below it, with each byte replaced.
	maxReportedBytes = 2 * protocol.MaxPathBytes * len(string(utf8.RuneError))
)

// Search is what [OpSearch] looks for.
type Search struct {
	Pattern    string `json:"pattern"`
	Regex      bool   `json:"regex,omitempty"`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
	Context    int    `json:"context,omitempty"`
}

// Compile returns the pattern as a regular expression, or a problem that says what is wrong with the search.
func (s Search) Compile() (*regexp.Regexp, error) {
	switch {
	case s.Pattern == "" || !utf8.ValidString(s.Pattern) || strings.Contains(s.Pattern, "\n"):
		return nil, protocol.ErrInvalidRequest.Errorf("pattern must be UTF-8, neither empty nor more than one line")
	case len(s.Pattern) > protocol.MaxPatternBytes:
		return nil, protocol.ErrLimitExceeded.Errorf("pattern may have %d bytes", protocol.MaxPatternBytes)
	case s.Context > protocol.MaxContextLines:
		return nil, protocol.ErrLimitExceeded.Errorf("context may be at most %d", protocol.MaxContextLines)
	}
	expression := s.Pattern
	if !s.Regex {
		expression = regexp.QuoteMeta(expression)
	}
	if s.IgnoreCase {
		expression = "(?i)" + expression
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, protocol.ErrInvalidRequest.Errorf("pattern is not in RE2's syntax: %.300q", err)
	}
	if steps(parsed) > maxPatternSteps {
		return nil, protocol.ErrLimitExceeded.Errorf("pattern may have %d steps, with its repeats", maxPatternSteps)
	}
	return regexp.Compile(expression)
}

// steps is about the length of an expression's program, without the cost of making that.
func steps(expression *syntax.Regexp) int {
	total := 0
	for _, part := range expression.Sub {
		total += steps(part)
	}
	switch expression.Op {
	case syntax.OpLiteral:
		return len(expression.Rune)
	case syntax.OpRepeat:
		return total * max(1, expression.Min, expression.Max)
	default:
		return total + 1
	}
}

// PageSize returns the most entries or matches that the reply may have.
func (f File) PageSize() int {
	if f.Op == OpSearch {
		return cmp.Or(f.Count, protocol.DefaultMatches)
	}
	return cmp.Or(f.Count, protocol.MaxListedFiles)
}

// HasFileTools reports whether the agent knows all that a [File] can ask.
func (l *Link) HasFileTools() bool { return l.AgentVersion >= 2 }

// NeedsRestart is the refusal of what an older agent would get wrong.
func NeedsRestart(what string) error {
	return protocol.ErrRestartRequired.Errorf(
		"the session's agent is too old for %s; restart the session, which keeps its files", what)
}

// CheckFile refuses a request of which the agent would ignore or misread a part.
func (l *Link) CheckFile(f File) error {
	switch {
	case l.AgentVersion < 3 && (f.Sudo || f.WithDetails || !f.Attributes.IsZero()):
		return NeedsRestart("sudo, details and attributes of files")
	case l.AgentVersion < 3 && f.Within != "":
		return NeedsRestart("within")
	case l.HasFileTools():
		return nil
	case f.Op == OpFind || f.Op == OpSearch || f.Op == OpEdit:
		return NeedsRestart(string(f.Op))
	case f.Op == OpList && f.Recursive:
		return NeedsRestart("a recursive list")
	case f.Gitignore || len(f.Exclude) > 0:
		return NeedsRestart("exclude and gitignore")
	case f.WithVersion || f.IfVersion != "" || f.IfAbsent:
		return NeedsRestart("versions of files")
	case f.Op == OpWrite && f.Mode != nil && *f.Mode > 0o777:
		return NeedsRestart("setuid, setgid and sticky bits")
	case protocol.StartsAtHome(f.Path) || protocol.StartsAtHome(f.To):
		return NeedsRestart("paths that start with ~")
	}
	return nil
}

// CheckOutcome reports [ErrGarbled] unless the reply could be the last one to the request.
func (reply Reply) CheckOutcome(asked File) error {
	var possible bool
	switch asked.Op {
	case OpStat, OpMkdir, OpMove, OpWrite, OpEdit:
		possible = reply.List == nil && reply.Found == nil && possibleFile(reply.Info)
		if possible && (asked.Op == OpEdit || asked.WithVersion && reply.Info.Type == protocol.TypeFile) {
			possible = reply.Info.Version != ""
		}
	case OpList, OpFind:
		possible = reply.Info == nil && reply.Found == nil && possibleList(reply.List, asked)
	case OpSearch:
		possible = reply.Info == nil && reply.List == nil && possibleResult(reply.Found, asked)
	default:
		possible = reply.Info == nil && reply.List == nil && reply.Found == nil
	}
	if !possible || asked.WithDetails && !reply.hasDetails() {
		return fmt.Errorf("%w: an impossible reply to %s", ErrGarbled, asked.Op)
	}
	return nil
}

func (reply Reply) hasDetails() bool {
	lacksDetails := func(f protocol.FileInfo) bool { return f.Details == nil }
	if reply.List != nil {
		return !slices.ContainsFunc(reply.List.Files, lacksDetails)
	}
	return reply.Info != nil && !lacksDetails(*reply.Info)
}

func possibleList(list *protocol.FileList, asked File) bool {
	impossibleEntry := func(f protocol.FileInfo) bool {
		return !possibleFile(&f) || f.Name == "." || f.Name == ".." || strings.Contains(f.Name, "/")
	}
	return list != nil && list.Files != nil && len(list.Files) <= asked.PageSize() &&
		!slices.ContainsFunc(list.Files, impossibleEntry) &&
		possibleCursor(list.NextCursor, asked) && possibleSkipped(list.SkippedFiles)
}

func possibleResult(found *protocol.SearchResult, asked File) bool {
	tooLong := func(line string) bool { return utf8.RuneCountInString(line) > protocol.MaxMatchBytes }
	impossibleMatch := func(m protocol.SearchMatch) bool {
		return !possiblePath(m.Path) || m.Line < 1 || max(len(m.Before), len(m.After)) > asked.Search.Context ||
			tooLong(m.Text) || slices.ContainsFunc(m.Before, tooLong) || slices.ContainsFunc(m.After, tooLong)
	}
	return found != nil && found.Matches != nil && len(found.Matches) <= asked.PageSize() &&
		!slices.ContainsFunc(found.Matches, impossibleMatch) && found.Truncated == (found.NextCursor != "") &&
		possibleCursor(found.NextCursor, asked) && possibleSkipped(found.SkippedFiles)
}

func possibleCursor(next string, asked File) bool {
	return next == "" || next != asked.Cursor && len(next) <= maxCursorBytes
}

func possibleSkipped(s protocol.SkippedFiles) bool {
	impossible := func(f protocol.SkippedFile) bool {
		return !possiblePath(f.Path) || !slices.Contains(refusals, f.Code) || len(f.Detail) > maxReportedBytes
	}
	return len(s.Skipped) <= min(s.SkippedCount, protocol.MaxSkippedFiles) &&
		!slices.ContainsFunc(s.Skipped, impossible)
}

func possiblePath(path string) bool {
	return strings.HasPrefix(path, "/") && len(path) <= maxReportedBytes && !strings.Contains(path, "\x00")
}
