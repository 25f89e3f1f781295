package protocol

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// ProblemContentType is the media type of a [Problem].
const ProblemContentType = "application/problem+json"

// Code names a kind of failure. Codes are stable, and a Code is an error, so
// errors.Is(err, protocol.ErrSessionNotFound) works on any [*Problem].
type Code string

func (c Code) Error() string { return string(c) }

// The codes. docs/reference/errors.md says when each occurs.
const (
	ErrInvalidRequest     Code = "invalid_request"
	ErrInvalidFrame       Code = "invalid_frame"
	ErrUnknownFrame       Code = "unknown_frame"
	ErrTokenMissing       Code = "token_missing"
	ErrTokenInvalid       Code = "token_invalid"
	ErrTokenExpired       Code = "token_expired"
	ErrTokenRevoked       Code = "token_revoked"
	ErrForbidden          Code = "forbidden"
	ErrOriginNotAllowed   Code = "origin_not_allowed"
	ErrRouteNotFound      Code = "route_not_found"
	ErrSessionNotFound    Code = "session_not_found"
	ErrProcessNotFound    Code = "process_not_found"
	ErrTemplateNotFound   Code = "template_not_found"
	ErrBuildNotFound      Code = "build_not_found"
	ErrMethodNotAllowed   Code = "method_not_allowed"
	ErrHeartbeatTimeout   Code = "heartbeat_timeout"
	ErrConflict           Code = "conflict"
	ErrGenerationChanged  Code = "generation_changed"
	ErrSessionCrashed     Code = "session_crashed"
	ErrProcessEnded       Code = "process_ended"
	ErrInputClosed        Code = "input_closed"
	ErrInputGap           Code = "input_gap"
	ErrSessionDeleted     Code = "session_deleted"
	ErrTooLarge           Code = "too_large"
	ErrOutputTrimmed      Code = "output_trimmed"
	ErrProgramNotFound    Code = "program_not_found"
	ErrCwdNotFound        Code = "cwd_not_found"
	ErrUserNotFound       Code = "user_not_found"
	ErrStartFailed        Code = "start_failed"
	ErrLimitExceeded      Code = "limit_exceeded"
	ErrFileNotFound       Code = "file_not_found"
	ErrFileExists         Code = "file_exists"
	ErrFileChanged        Code = "file_changed"
	ErrNoMatch            Code = "no_match"
	ErrManyMatches        Code = "many_matches"
	ErrNotAFile           Code = "not_a_file"
	ErrNotAFolder         Code = "not_a_folder"
	ErrFolderNotEmpty     Code = "folder_not_empty"
	ErrPermissionDenied   Code = "permission_denied"
	ErrPathNotAllowed     Code = "path_not_allowed"
	ErrDiskFull           Code = "disk_full"
	ErrInvalidArchive     Code = "invalid_archive"
	ErrInvalidRange       Code = "invalid_range"
	ErrNetworkDenied      Code = "network_denied"
	ErrPackageDenied      Code = "package_denied"
	ErrRestartRequired    Code = "restart_required"
	ErrPortClosed         Code = "port_closed"
	ErrSnapshotNotFound   Code = "snapshot_not_found"
	ErrVolumeNotFound     Code = "volume_not_found"
	ErrVolumeInUse        Code = "volume_in_use"
	ErrNameTaken          Code = "name_taken"
	ErrBuildFailed        Code = "build_failed"
	ErrTenantDeleted      Code = "tenant_deleted"
	ErrHostNotFound       Code = "host_not_found"
	ErrRunningQuota       Code = "running_quota"
	ErrStoredQuota        Code = "stored_quota"
	ErrSocketQuota        Code = "socket_quota"
	ErrRateLimited        Code = "rate_limited"
	ErrInternal           Code = "internal"
	ErrSnapshotDamaged    Code = "snapshot_damaged"
	ErrSnapshotMismatch   Code = "snapshot_incompatible"
	ErrInterrupted        Code = "interrupted"
	ErrUnavailable        Code = "unavailable"
	ErrStorageUnavailable Code = "storage_unavailable"
	ErrNoCapacity         Code = "no_capacity"
	ErrHostDiskFull       Code = "host_disk_full"
	ErrShuttingDown       Code = "shutting_down"

	ErrIsolationUnavailable Code = "isolation_unavailable"

	ErrCellNotFound        Code = "cell_not_found"
	ErrContextNotFound     Code = "context_not_found"
	ErrLanguageUnavailable Code = "language_unavailable"
)

// Fault says whose mistake a [Problem] is.
type Fault string

// The two faults.
const (
	FaultCaller   Fault = "caller"
	FaultPlatform Fault = "platform"
)

// Problem is an RFC 9457 problem document.
type Problem struct {
	Type      string `json:"type"`
	Title     string `json:"title"`
	Status    int    `json:"status"`
	Detail    string `json:"detail"`
	Code      Code   `json:"code"`
	Fault     Fault  `json:"fault"`
	SessionID string `json:"session_id,omitempty"`
	RequestID string `json:"request_id,omitempty"`
	// RetryAfter is in seconds, and is set only where waiting helps.
	RetryAfter int `json:"retry_after,omitempty"`
}

// codesByStatus has each code once.
var codesByStatus = map[int][]Code{
	http.StatusBadRequest:   {ErrInvalidRequest, ErrInvalidFrame, ErrUnknownFrame, ErrInvalidArchive},
	http.StatusUnauthorized: {ErrTokenMissing, ErrTokenInvalid, ErrTokenExpired, ErrTokenRevoked},
	http.StatusForbidden: {
		ErrForbidden, ErrOriginNotAllowed, ErrPermissionDenied, ErrPathNotAllowed, ErrNetworkDenied, ErrPackageDenied,
		ErrTenantDeleted,
	},
	http.StatusNotFound: {
		ErrRouteNotFound, ErrSessionNotFound, ErrProcessNotFound, ErrTemplateNotFound, ErrFileNotFound,
		ErrSnapshotNotFound, ErrVolumeNotFound, ErrHostNotFound, ErrCellNotFound, ErrContextNotFound, ErrBuildNotFound,
	},
	http.StatusMethodNotAllowed: {ErrMethodNotAllowed},
	http.StatusRequestTimeout:   {ErrHeartbeatTimeout},
	http.StatusConflict: {
		ErrConflict, ErrGenerationChanged, ErrSessionCrashed, ErrProcessEnded, ErrInputClosed, ErrInputGap,
		ErrFileExists, ErrNotAFile, ErrNotAFolder, ErrFolderNotEmpty, ErrPortClosed, ErrVolumeInUse, ErrNameTaken,
		ErrRestartRequired, ErrNoMatch, ErrManyMatches,
	},
	http.StatusGone:                         {ErrSessionDeleted},
	http.StatusPreconditionFailed:           {ErrFileChanged},
	http.StatusRequestEntityTooLarge:        {ErrTooLarge},
	http.StatusRequestedRangeNotSatisfiable: {ErrOutputTrimmed, ErrInvalidRange},
	http.StatusUnprocessableEntity: {
		ErrProgramNotFound, ErrCwdNotFound, ErrUserNotFound, ErrStartFailed, ErrLimitExceeded, ErrDiskFull,
		ErrBuildFailed, ErrIsolationUnavailable, ErrLanguageUnavailable,
	},
	http.StatusTooManyRequests:     {ErrRunningQuota, ErrStoredQuota, ErrSocketQuota, ErrRateLimited},
	http.StatusInternalServerError: {ErrInternal, ErrSnapshotDamaged},
	http.StatusNotImplemented:      {ErrSnapshotMismatch},
	http.StatusBadGateway:          {ErrInterrupted},
	http.StatusServiceUnavailable: {
		ErrUnavailable, ErrStorageUnavailable, ErrNoCapacity, ErrHostDiskFull, ErrShuttingDown,
	},
}

// Errorf returns a problem of this kind with the given detail.
func (c Code) Errorf(format string, args ...any) *Problem {
	status := http.StatusInternalServerError
	for listed, codes := range codesByStatus {
		if slices.Contains(codes, c) {
			status = listed
		}
	}
	p := &Problem{
		Type:   "urn:berth:error:" + string(c),
		Title:  http.StatusText(status),
		Status: status,
		Detail: fmt.Sprintf(format, args...),
		Code:   c,
		Fault:  FaultCaller,
	}
	if status >= http.StatusInternalServerError || c == ErrSessionCrashed {
		p.Fault = FaultPlatform
	}
	if status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
		p.RetryAfter = 2
	}
	return p
}

func (p *Problem) Error() string { return p.Detail + " (" + string(p.Code) + ")" }

// Unwrap returns the problem's [Code].
func (p *Problem) Unwrap() error { return p.Code }

// LacksRoom reports whether the refusal is one that a request can queue to get past.
func (p *Problem) LacksRoom() bool {
	return p.Code == ErrNoCapacity || p.Code == ErrHostDiskFull || p.Status == http.StatusTooManyRequests
}

// AsProblem returns a copy of the problem inside err. Any other error becomes
// [ErrInternal] and loses its text, which was not written for callers.
func AsProblem(err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		clone := *p
		return &clone
	}
	return ErrInternal.Errorf("something failed inside Berth; the server's log has the cause")
}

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
