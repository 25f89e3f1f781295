package protocol

import "net/http"

// CloseCode is the status with which the server closes a socket. The close
// reason is the [Code] of the problem.
type CloseCode int

// The close codes.
const (
	CloseBadRequest   CloseCode = 4400
	CloseUnauthorized CloseCode = 4401 // retry only with another token
	CloseRevoked      CloseCode = 4402
	CloseForbidden    CloseCode = 4403
	CloseNotFound     CloseCode = 4404
	CloseTimeout      CloseCode = 4408
	CloseRolledBack   CloseCode = 4409 // connect again, and attach afresh
	CloseDeleted      CloseCode = 4410
	CloseQuota        CloseCode = 4429
	CloseCrashed      CloseCode = 4500 // resume the session, then connect again
	CloseFailed       CloseCode = 4501
	CloseUnavailable  CloseCode = 4502
	CloseShutdown     CloseCode = 4503
)

var closeCodes = map[Code]CloseCode{
	ErrTokenRevoked:      CloseRevoked,
	ErrSessionCrashed:    CloseCrashed,
	ErrGenerationChanged: CloseRolledBack,
	ErrShuttingDown:      CloseShutdown,
}

// CloseCode returns the status for a socket that ends because of p.
func (p *Problem) CloseCode() CloseCode {
	if code, ok := closeCodes[p.Code]; ok {
		return code
	}
	switch p.Status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusRequestTimeout,
		http.StatusGone, http.StatusTooManyRequests:
		return CloseCode(4000 + p.Status)
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		return CloseUnavailable
	}
	if p.Fault == FaultPlatform {
		return CloseFailed
	}
	return CloseBadRequest
}

// Retry reports whether connecting again with the same token can help. That
// includes the codes with which a network or a proxy ends a socket.
func (c CloseCode) Retry() bool {
	const normal, tooBig = 1000, 1009
	if c < 4000 {
		return c != normal && c != tooBig
	}
	return c == CloseTimeout || c == CloseQuota || c == CloseUnavailable || c == CloseShutdown
}
