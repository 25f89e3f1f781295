package protocol

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestProblems(t *testing.T) {
	for _, c := range []struct {
		code   Code
		status int
		fault  Fault
		wait   bool
		close  CloseCode
	}{
		{ErrInvalidFrame, 400, FaultCaller, false, 4400},
		{ErrTokenMissing, 401, FaultCaller, false, 4401},
		{ErrTokenInvalid, 401, FaultCaller, false, 4401},
		{ErrTokenExpired, 401, FaultCaller, false, 4401},
		{ErrTokenRevoked, 401, FaultCaller, false, 4402},
		{ErrForbidden, 403, FaultCaller, false, 4403},
		{ErrSessionNotFound, 404, FaultCaller, false, 4404},
		{ErrProcessNotFound, 404, FaultCaller, false, 4404},
		{ErrHeartbeatTimeout, 408, FaultCaller, false, 4408},
		{ErrGenerationChanged, 409, FaultCaller, false, 4409},
		{ErrSessionCrashed, 409, FaultPlatform, false, 4500},
		{ErrSessionDeleted, 410, FaultCaller, false, 4410},
		{ErrOutputTrimmed, 416, FaultCaller, false, 4400},
		{ErrLimitExceeded, 422, FaultCaller, false, 4400},
		{ErrTenantDeleted, 403, FaultCaller, false, 4403},
		{ErrPortClosed, 409, FaultCaller, false, 4400},
		{ErrRunningQuota, 429, FaultCaller, true, 4429},
		{ErrStoredQuota, 429, FaultCaller, true, 4429},
		{ErrSocketQuota, 429, FaultCaller, true, 4429},
		{ErrRateLimited, 429, FaultCaller, true, 4429},
		{ErrSnapshotDamaged, 500, FaultPlatform, false, 4501},
		{ErrSnapshotMismatch, 501, FaultPlatform, false, 4501},
		{ErrInterrupted, 502, FaultPlatform, false, 4502},
		{ErrNoCapacity, 503, FaultPlatform, true, 4502},
		{ErrHostDiskFull, 503, FaultPlatform, true, 4502},
		{ErrShuttingDown, 503, FaultPlatform, true, 4503},
		{"from_the_future", 500, FaultPlatform, false, 4501},
	} {
		p := c.code.Errorf("cause %d", 7)
		if p.Status != c.status || p.Fault != c.fault || (p.RetryAfter > 0) != c.wait || p.CloseCode() != c.close {
			t.Errorf("got %#v with close code %d; want %+v", p, p.CloseCode(), c)
		}
		if p.Type != "urn:berth:error:"+string(c.code) || p.Title == "" || p.Error() != "cause 7 ("+string(c.code)+")" {
			t.Errorf("%s reads as %#v", c.code, p)
		}
	}
}

func TestEveryCodeHasAStatus(t *testing.T) {
	statuses := map[Code]int{}
	for status, codes := range codesByStatus {
		for _, code := range codes {
			if statuses[code] != 0 {
				t.Errorf("%s is listed twice", code)
			}
			statuses[code] = status
		}
	}
	source, err := os.ReadFile("problem.go")
	if err != nil {
		t.Fatal(err)
	}
	declared := regexp.MustCompile(`Code = "(\w+)"`).FindAllSubmatch(source, -1)
	if len(declared) != len(statuses) {
		t.Errorf("%d codes, but %d statuses", len(declared), len(statuses))
	}
	for _, code := range declared {
		if statuses[Code(code[1])] < 400 {
			t.Errorf("%s has no error status", code[1])
		}
	}
}

func TestAsProblemCopiesAWrappedProblem(t *testing.T) {
	original := ErrSessionNotFound.Errorf("no such session")
	err := fmt.Errorf("pause: %w", original)
	if !errors.Is(err, ErrSessionNotFound) || errors.Is(err, ErrProcessNotFound) {
		t.Error("errors.Is does not follow the code")
	}
	if got := AsProblem(err); got == original || *got != *original {
		t.Errorf("got %#v; want a copy of %#v", got, original)
	}
}

func TestAsProblemHidesOtherErrors(t *testing.T) {
	if got := AsProblem(errors.New("open /srv/keys")); got.Code != ErrInternal || strings.Contains(got.Detail, "/srv") {
		t.Errorf("got %#v", got)
	}
}
