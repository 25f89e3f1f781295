package interpreter

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// line is one message of an answer. The Python SDK refuses a result with a field that it does not know.
type line map[string]any

func startLines(cell *protocol.Cell) []line {
	lines := []line{{"type": "number_of_executions", "execution_count": cell.ExecutionCount}}
	if cell.Restarted {
		lines = append(lines, note("the context had lost its variables before this cell"))
	}
	return lines
}

func endLines(cell *protocol.Cell, failure *protocol.CellError) (lines []line) {
	if cell.Truncated {
		lines = append(lines, note("some of the cell's output or results are left out"))
	}
	if failure != nil {
		lines = append(lines, errorLine(failure))
	}
	return append(lines, line{"type": "end_of_execution"})
}

func textLine(stream protocol.CellEventType, text string) line {
	return line{"type": stream, "text": text, "timestamp": time.Now().UnixNano()}
}

// note tells what the SDKs have no field for.
func note(text string) line { return textLine(protocol.CellEventStderr, "berth: "+text+"\n") }

func errorLine(e *protocol.CellError) line {
	return line{"type": "error", "name": e.Name, "value": e.Value, "traceback": e.Traceback}
}

// fields names the field of each MIME type that has one. The rest go into "extra".
var fields = map[string]string{
	protocol.MIMEText: "text", protocol.MIMEHTML: "html", protocol.MIMEPNG: "png", protocol.MIMEJPEG: "jpeg",
	protocol.MIMEJSON: "json", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg",
	"application/pdf": "pdf", "application/javascript": "javascript", "e2b/chart": "chart", "e2b/data": "data",
}

func resultLine(result protocol.CellResult) line {
	l := line{"type": "result", "is_main_result": result.Main()}
	extra := map[string]json.RawMessage{}
	for mime, value := range result {
		if field, ok := fields[mime]; ok {
			l[field] = value
		} else if mime != protocol.MainKey {
			extra[mime] = value
		}
	}
	if text := result.Text(protocol.MIMEText); text != "" {
		l["text"] = unquoted(text)
	}
	if data := byColumn(result.Table()); data != nil {
		l["data"] = data
		delete(extra, protocol.MIMETable)
	}
	if len(extra) > 0 {
		l["extra"] = extra
	}
	return l
}

// unquoted takes the quotes off what a language shows for a string. Its escapes stay.
func unquoted(text string) string {
	if len(text) >= 2 && strings.ContainsAny(text[:1], `'"`) && text[0] == text[len(text)-1] {
		return text[1 : len(text)-1]
	}
	return text
}

// byColumn returns an object with each column's values, in the table's order. That cannot say that rows are missing,
// nor hold two columns of one name, so it is nil for such a table.
func byColumn(table *protocol.Table) json.RawMessage {
	if table == nil || len(table.Rows) != table.TotalRows {
		return nil
	}
	width := len(table.Columns)
	ragged := slices.ContainsFunc(table.Rows, func(row []json.RawMessage) bool { return len(row) != width })
	if ragged || len(slices.Compact(slices.Sorted(slices.Values(table.Columns)))) != width {
		return nil
	}
	members := make([][]byte, width)
	for i, column := range table.Columns {
		values := make([]json.RawMessage, len(table.Rows))
		for j, row := range table.Rows {
			values[j] = row[i]
		}
		member, _ := json.Marshal(map[string]any{column: values}) // all of it was read as JSON
		members[i] = member[1 : len(member)-1]
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}
