package protocol

import (
	"net/url"
	"strconv"
)

// FileQuery chooses among what is below a folder. Globs are as the lines of a .gitignore, with {a,b} too.
type FileQuery struct {
	// Globs takes only what matches one of them. With none, everything does.
	Globs []string
	// Exclude leaves out what matches one of them, and all that is in such a folder.
	Exclude []string
	// WithIgnored also takes .git, and what .gitignore files name.
	WithIgnored bool
	// Limit is the most entries or matches in a page, and Cursor where it starts.
	Limit  int
	Cursor string
}

// Values returns q as the query of a URL.
func (q FileQuery) Values() url.Values {
	values := url.Values{}
	for name, globs := range map[string][]string{"glob": q.Globs, "exclude": q.Exclude} {
		if len(globs) > 0 {
			values[name] = globs
		}
	}
	if q.WithIgnored {
		values.Set("gitignore", "false")
	}
	if q.Limit != 0 {
		values.Set("limit", strconv.Itoa(q.Limit))
	}
	if q.Cursor != "" {
		values.Set("cursor", q.Cursor)
	}
	return values
}

// SearchQuery asks for the lines that have a pattern.
type SearchQuery struct {
	// Pattern is literal text or, with Regex, in RE2's syntax.
	Pattern    string
	Regex      bool
	IgnoreCase bool
	// Context is how many lines to give before and after each match.
	Context int
	FileQuery
}

// Values returns q as the query of a URL.
func (q SearchQuery) Values() url.Values {
	values := q.FileQuery.Values()
	values.Set("pattern", q.Pattern)
	values.Set("regex", strconv.FormatBool(q.Regex))
	values.Set("ignore_case", strconv.FormatBool(q.IgnoreCase))
	values.Set("context", strconv.Itoa(q.Context))
	return values
}
