package protocol

import (
	"strconv"
	"time"
)

// PortSubprotocol may be offered on GET /v1/sessions/{id}/ports/{port}. A
// browser that sends its token as a subprotocol must offer it too.
const PortSubprotocol = "berth.port"

// PreviewParameter is the query parameter of a preview's link that holds its signature.
const PreviewParameter = "berth_preview"

// PreviewRequest is the body of POST /v1/sessions/{id}/previews.
type PreviewRequest struct {
	Port int `json:"port"`
	// TTL defaults to an hour.
	TTL Duration `json:"ttl,omitempty"`
}

// Preview is a link to one port of one session. Whoever has it can use that port.
type Preview struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

// ParsePort reads a TCP port, written in decimal with no sign and no leading zero.
func ParsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || text[0] == '0' {
		return 0, ErrInvalidRequest.Errorf("a port is a number from 1 to 65535, not %.40q", text)
	}
	return int(port), nil
}
