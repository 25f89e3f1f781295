package cellreport

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

const (
	maxTypes     = 32 // of one result
	maxTypeBytes = 255
)

// The usual keys of a result, in which a short secret can be found only by chance. The same goes for the values of
// those that are unreadable, such as base64, which masking would only spoil.
var (
	unreadable = []string{protocol.MainKey, protocol.MIMEPNG, protocol.MIMEJPEG, "application/pdf"}
	readable   = []string{
		protocol.MIMEText, protocol.MIMEHTML, protocol.MIMEJSON, protocol.MIMETable,
		"text/markdown", "text/latex", "image/svg+xml",
	}
)

// readResult returns a result with its text masked, or nil, and whether that is all of it.
func readResult(masks mask.Set, data []byte) (_ protocol.CellResult, whole bool) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, false
	}
	result := protocol.CellResult{}
	whole = true
	for count := 0; decoder.More(); count++ {
		key, _ := decoder.Token() // the data is known to be JSON
		mime, _ := key.(string)
		var value json.RawMessage
		if count == maxTypes || decoder.Decode(&value) != nil {
			return result, false
		}
		if !slices.Contains(unreadable, mime) {
			value = maskJSON(masks, value)
		}
		usual := slices.Contains(unreadable, mime) || slices.Contains(readable, mime)
		if fits(mime, value) && (usual || masks.Text(mime) == mime) {
			result[mime] = value
		} else {
			whole = false
		}
	}
	return result, whole
}

func fits(mime string, value json.RawMessage) bool {
	switch {
	case mime == protocol.MainKey:
		return string(value) == "true"
	case len(mime) > maxTypeBytes || !strings.Contains(mime, "/") || len(value) == 0:
		return false
	}
	// A type of a user's own may have any JSON, as Jupyter lets it.
	isStandard := strings.HasPrefix(mime, "text/") || strings.HasPrefix(mime, "image/") || mime == "application/pdf"
	return value[0] == '"' || !isStandard
}

// maskJSON masks each string of a valid value as it reads once decoded, and keeps the rest as it is.
// It returns nil for a value that has a secret elsewhere, such as in a number.
func maskJSON(masks mask.Set, value []byte) []byte {
	var masked []byte
	for {
		start := bytes.IndexByte(value, '"')
		if start < 0 {
			start = len(value)
		}
		if between := string(value[:start]); masks.Text(between) != between {
			return nil
		}
		masked = append(masked, value[:start]...)
		if start == len(value) {
			return masked
		}
		end := start + 1
		for value[end] != '"' {
			if value[end] == '\\' {
				end++
			}
			end++
		}
		var text string
		_ = json.Unmarshal(value[start:end+1], &text) // it is valid
		quoted, _ := json.Marshal(masks.Text(text))   // and so is any string
		masked, value = append(masked, quoted...), value[end+1:]
	}
}
