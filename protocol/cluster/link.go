package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
)

// A vmhost serves the session routes of the public API, to gateways only. A
// gateway proves itself, and says whom it speaks for, with a ticket: a JWT
// signed with the cluster key, good for one method and path for a minute.
const (
	ticketAudience = "berth-vmhost"
	ticketLife     = time.Minute

	// RequestIDHeader carries a request's id to the host and back to the caller.
	RequestIDHeader = "X-Request-Id"
	// MayWaitHeader tells a host that no other was free, so it may put a build in line.
	MayWaitHeader = "Berth-May-Wait"
)

// ErrMoved means that a host did nothing, because the session is or should be
// on another. It travels as status 421, and the gateway routes the request again.
var ErrMoved = errors.New("the session belongs on another host")

type ticket struct {
	jwt.RegisteredClaims
	Principal Principal `json:"principal"`
	Route     string    `json:"route"`
}

// Ticket returns the Authorization header for a request to a vmhost.
func Ticket(ring []byte, p Principal, method, path string) (string, error) {
	claims := ticket{Principal: p, Route: method + " " + path}
	claims.Audience = jwt.ClaimStrings{ticketAudience}
	claims.ExpiresAt = jwt.NewNumericDate(time.Now().Add(ticketLife))
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(SigningKey(ring))
	return "Bearer " + signed, err
}

// Admit returns whom a gateway's request speaks for.
func Admit(ring []byte, r *http.Request) (Principal, error) {
	var claims ticket
	_, err := jwt.ParseWithClaims(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), &claims,
		func(*jwt.Token) (any, error) { return AcceptedKeys(ring), nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}),
		jwt.WithExpirationRequired(), jwt.WithAudience(ticketAudience))
	switch {
	case err != nil:
		return Principal{}, fmt.Errorf("check the gateway's ticket: %w", err)
	case claims.Route != r.Method+" "+r.URL.Path || !protocol.ValidName(claims.Principal.Tenant):
		return Principal{}, errors.New("the gateway's ticket is for another request")
	}
	return claims.Principal, nil
}

// StatusRefusedTicket tells a gateway that it, and not its caller, was refused.
const StatusRefusedTicket = http.StatusProxyAuthRequired

// FrameRest is the type of [Rest], which only a vmhost sends to a gateway.
const FrameRest protocol.FrameType = "rest"

// Rest says that the session sleeps, and that the host has nothing more to send
// having read Seen frames. If the gateway sent no more than that, it may hang
// up until its client speaks or the record passes Revision.
type Rest struct {
	Type     protocol.FrameType `json:"type"`
	Seen     int64              `json:"seen"`
	Revision int64              `json:"revision"`
}

// WentBack is why a socket ends whose session is now in another generation.
func WentBack(now protocol.Session) error {
	if now.Reason == protocol.ReasonRestored {
		return protocol.ErrSessionCrashed.Errorf("the session crashed, and has been restored in a new generation")
	}
	return protocol.ErrGenerationChanged.Errorf(
		"the session was restarted, or went back to an earlier state; connect again, and attach afresh")
}

// NewRequestID returns an id for one request of a caller, however often it is routed.
func NewRequestID() string { return "r_" + strings.ToLower(rand.Text()[:16]) }

// ProcessID returns the id of a process that a request started without naming it.
func ProcessID(requestID string) string { return "p_" + strings.TrimPrefix(requestID, "r_") }

// CellID is [ProcessID] for a cell or a context.
func CellID(requestID string) string { return "c_" + strings.TrimPrefix(requestID, "r_") }

// Grant is a host's answer to a request for a token: the gateway signs it.
type Grant struct {
	Mint int `json:"mint"`
}

// WriteFrame sends a frame on a socket. message is its encoding, or nil.
func WriteFrame(ctx context.Context, conn *websocket.Conn, frame *protocol.Frame, message []byte) (err error) {
	if message == nil {
		message, _, err = frame.Encode()
		if err != nil {
			return err
		}
	}
	if frame.IsBinary() {
		return conn.Write(ctx, websocket.MessageBinary, message)
	}
	return conn.Write(ctx, websocket.MessageText, message)
}

// A ring is one or more keys, each on a line of its own. The first signs and all
// are accepted, so a key can be replaced while what it signed is still in use.

// Keys returns a ring's keys.
func Keys(ring []byte) [][]byte { return bytes.Split(bytes.TrimSpace(ring), []byte("\n")) }

// SigningKey returns a ring's first key.
func SigningKey(ring []byte) []byte { return Keys(ring)[0] }

// AcceptedKeys returns a ring's keys as the JWT library takes them.
func AcceptedKeys(ring []byte) (set jwt.VerificationKeySet) {
	for _, key := range Keys(ring) {
		if len(key) > 0 {
			set.Keys = append(set.Keys, key)
		}
	}
	return set
}

// UntilPauseQuery, in a request to follow a cell, has a pause that is asked for, or the awake limit, interrupt the
// cell and end the request. Otherwise the request wakes the session again.
const UntilPauseQuery = "until_pause"
