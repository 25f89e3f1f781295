package protocol

import (
	"encoding/base64"
	"encoding/json"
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
