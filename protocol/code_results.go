package protocol

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Text returns the value of the cell's last expression as plain text, or "" if it has none.
func (e *Execution) Text() string {
	for _, result := range e.Results {
		if result.Main() {
			return result.Text(MIMEText)
		}
	}
	return ""
}

// Bytes returns the value of a type that travels as base64, such as [MIMEPNG], or nil unless the result has it.
func (r CellResult) Bytes(mime string) []byte {
	data, err := base64.StdEncoding.DecodeString(r.Text(mime))
	if err != nil || len(data) == 0 {
		return nil
	}
	return data
}

// Table returns the data of a DataFrame, or nil unless the result is one.
func (r CellResult) Table() *Table {
	var table *Table
	if json.Unmarshal(r[MIMETable], &table) != nil {
		return nil
	}
	return table
}

// Summary returns a result for a reader of text: the plainest form that it has, or else the names of its types.
func (r CellResult) Summary() string {
	for _, mime := range []string{MIMEText, "text/markdown", "text/latex", MIMEHTML} {
		if text := r.Text(mime); text != "" {
			return text
		}
	}
	if data, ok := r[MIMEJSON]; ok {
		return string(data)
	}
	types := slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(key string) bool { return key == MainKey })
	return "<" + strings.Join(types, ", ") + ">"
}

// Report returns the traceback, and then the name and the value unless that has them. It ends with no newline.
func (e *CellError) Report() string {
	last := strings.TrimSuffix(e.Name+": "+e.Value, ": ")
	if strings.Contains(e.Traceback, last) {
		last = ""
	}
	return strings.Trim(strings.TrimRight(e.Traceback, "\n")+"\n"+last, "\n")
}

// HeadAndTail keeps about most bytes of text, and says how many it left out of the middle.
func HeadAndTail(text string, most int) string {
	if len(text) <= most {
		return text
	}
	head := strings.ToValidUTF8(text[:most/2], "")
	tail := strings.ToValidUTF8(text[len(text)-(most-most/2):], "")
	return fmt.Sprintf("%s\n[... %d bytes omitted ...]\n%s", head, len(text)-len(head)-len(tail), tail)
}
