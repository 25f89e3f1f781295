package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

const (
	// defaultTimeout is also the least time that a sandbox gets when it resumes by itself.
	defaultTimeout = protocol.Duration(5 * time.Minute)
	maxTimeout     = 365 * 24 * time.Hour
)

// seconds is a sandbox's timeout.
type seconds protocol.Duration

func (s *seconds) UnmarshalJSON(data []byte) error {
	var number float64
	if json.Unmarshal(data, &number) != nil || number < 0 || number > maxTimeout.Seconds() {
		return fmt.Errorf("timeout must be a number of seconds from 0 to %.0f", maxTimeout.Seconds())
	}
	*s = seconds(number * float64(time.Second))
	return nil
}

func (s *seconds) orDefault() protocol.Duration {
	if s == nil {
		return defaultTimeout
	}
	return protocol.Duration(*s)
}

// awakeLimit is what each wake gives a sandbox with that timeout, until a call says otherwise.
func awakeLimit(timeout protocol.Duration) protocol.Duration { return max(timeout, defaultTimeout) }

func setTimeout(c echo.Context, box sandbox) error {
	var body struct {
		Timeout *seconds `json:"timeout"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if access.Paused(box.Session) {
		return wire.Errorf(http.StatusNotFound, "the sandbox is paused, and has no timeout; connect to it")
	}
	change := protocol.UpdateRequest{TimeLeft: new(body.Timeout.orDefault())}
	_, err := box.caller.UpdateSession(c.Request().Context(), box.ID, change)
	return wire.Done(c, err)
}

func pause(c echo.Context, box sandbox) error {
	ctx := c.Request().Context()
	var body struct {
		Memory *bool `json:"memory"`
		// A guest that has hung is never paused: it has crashed, and is restored.
		RequireHealthyGuest bool `json:"requireHealthyGuest"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if access.Paused(box.Session) {
		return wire.Errorf(http.StatusConflict, "the sandbox is already paused")
	}
	if box.State == protocol.StateCrashed { // only a pause stops its timeout
		if _, err := box.caller.ResumeSession(ctx, box.ID); err != nil {
			return err
		}
	}
	stored, err := box.caller.PauseSession(ctx, box.ID)
	if errors.Is(err, protocol.ErrSessionCrashed) { // whose status the SDKs would take for "already paused"
		return protocol.ErrUnavailable.Errorf("the sandbox crashed before it was paused; pause it again")
	}
	if err != nil || !isFalse(body.Memory) {
		return wire.Done(c, err)
	}
	options := box.options
	options.DroppedMemory = stored.StoredAt.UnixMicro()
	return wire.Done(c, box.update(ctx, options, protocol.UpdateRequest{}))
}

// update applies a change together with new options.
func (box sandbox) update(ctx context.Context, options access.Options, change protocol.UpdateRequest) error {
	if options != box.options {
		change.Metadata = map[string]*string{access.OptionsKey: new(options.String())}
	}
	_, err := box.caller.UpdateSession(ctx, box.ID, change)
	return err
}

type connectRequest struct {
	Timeout  *seconds `json:"timeout"`
	Memory   *bool    `json:"memory"`
	CPUCount int      `json:"cpuCount"`
	MemoryMB int      `json:"memoryMB"`
}

// resizes reports whether the request asks for another size than the sandbox has.
func (r connectRequest) resizes(has protocol.Limits) bool {
	return cmp.Or(r.CPUCount, has.VCPUs) != has.VCPUs || cmp.Or(r.MemoryMB, has.MemoryMiB) != has.MemoryMiB
}

// connect resumes a paused sandbox. It can only lengthen the timeout of one that runs.
func (s sandboxes) connect(c echo.Context, box sandbox) error {
	ctx := c.Request().Context()
	var body connectRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	timeout := body.Timeout.orDefault()
	boots := access.Paused(box.Session) && (isFalse(body.Memory) || box.options.Boots(box.Session))
	if body.resizes(box.Limits) && !boots {
		return wire.Unsupported("a new size for a sandbox that keeps its memory",
			"pause it, and connect with the new size and a reboot")
	}
	if !access.Paused(box.Session) && !access.Pausing(box.Session) {
		err := box.keepRunning(ctx, timeout)
		if err == nil {
			reply, err := s.connection(c, box)
			return frontend.Answer(c, http.StatusOK, reply, err)
		}
		if !errors.Is(err, protocol.ErrConflict) { // which says that it has just been paused
			return err
		}
	}
	session, err := box.resume(ctx, body, boots)
	if err != nil {
		return err
	}
	box.Session = session
	reply, err := s.handOver(c, box, timeout)
	return frontend.Answer(c, http.StatusCreated, reply, err)
}

// keepRunning gives a sandbox whose timeout counts a machine, and at least that much time.
func (box sandbox) keepRunning(ctx context.Context, timeout protocol.Duration) error {
	if box.State != protocol.StateRunning {
		if _, err := box.caller.ResumeSession(ctx, box.ID); err != nil {
			return err
		}
	}
	if time.Until(box.AwakeUntil) >= timeout.Std() {
		return nil
	}
	_, err := box.caller.UpdateSession(ctx, box.ID, protocol.UpdateRequest{TimeLeft: &timeout})
	return err
}

func (box sandbox) resume(ctx context.Context, r connectRequest, boots bool) (*protocol.Session, error) {
	if !boots {
		return box.caller.ResumeSession(ctx, box.ID)
	}
	size := protocol.Limits{VCPUs: r.CPUCount, MemoryMiB: r.MemoryMB}
	return box.caller.UpdateSession(ctx, box.ID, protocol.UpdateRequest{Restart: true, Limits: size})
}
