package volumes

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// request is one about a path of a volume.
type request struct {
	options
	*mount
	c   echo.Context
	ctx context.Context
	// path is the guest's.
	path string
}

// operation returns what to answer, or nil for no content, unless it has answered itself.
type operation func(request) (any, error)

// withContent answers only once the volume has been let go, so that the caller's next request can mount it.
func (s server) withContent(operate operation) echo.HandlerFunc {
	return func(c echo.Context) error {
		ctx, method := c.Request().Context(), c.Request().Method
		token, _ := auth.FromRequest(c.Request())
		caller, identity, err := s.gate.AdmitPass(c, volumePass, token)
		if err != nil {
			return err
		}
		name, _, _ := strings.Cut(identity, "@")
		if name != c.Param("volume") {
			return errOtherVolume
		}
		asked, err := readOptions(c)
		if err != nil {
			return err
		}
		m, err := open(ctx, caller, name, identity, method != http.MethodGet)
		if err != nil {
			return explain(err)
		}
		result, err := request{asked, m, c, ctx, path.Join(m.Within, asked.Path)}.do(operate)
		switch {
		case c.Response().Committed && err != nil:
			frontend.BreakOff(c.Response())
		case c.Response().Committed:
			return nil
		case result == nil:
			return wire.Done(c, explain(err))
		case method == http.MethodPut, method == http.MethodPost:
			return frontend.Answer(c, http.StatusCreated, result, explain(err))
		}
		return frontend.Answer(c, http.StatusOK, result, explain(err))
	}
}

func (r request) do(operate operation) (result any, err error) {
	defer func() { err = cmp.Or(err, r.close(r.ctx)) }()
	return operate(r)
}

// explain keeps the SDKs from taking anything else that is missing for a path that is.
func explain(err error) error {
	switch {
	case wire.IsGone(err):
		return protocol.ErrInterrupted.Errorf("the sandbox that had the volume ended meanwhile; try again")
	case errors.Is(err, protocol.ErrVolumeNotFound):
		return protocol.ErrTokenRevoked.Errorf("the token's volume has been deleted")
	case errors.Is(err, protocol.ErrPathNotAllowed):
		return protocol.ErrPathNotAllowed.Errorf("a link leads out of the volume, or its sandbox's policy forbids this")
	}
	return err
}

// entry has the time of the last write for the two that a volume does not keep.
type entry struct {
	Name   string    `json:"name"`
	Type   string    `json:"type"`
	Path   string    `json:"path"`
	Size   int64     `json:"size"`
	Mode   uint64    `json:"mode"`
	UID    int       `json:"uid"`
	GID    int       `json:"gid"`
	ATime  time.Time `json:"atime"`
	MTime  time.Time `json:"mtime"`
	CTime  time.Time `json:"ctime"`
	Target string    `json:"target,omitempty"`
}

var types = map[protocol.FileType]string{
	protocol.TypeFile: "file", protocol.TypeFolder: "directory", protocol.TypeSymlink: "symlink",
}

func (r request) entryOf(f *protocol.FileInfo) entry {
	mode, _ := strconv.ParseUint(f.Mode, 8, 32) // the host has checked it
	name := path.Join("/", strings.TrimPrefix(f.Path, r.Within))
	return entry{
		Name: path.Base(name), Type: cmp.Or(types[f.Type], "unknown"), Path: name, Size: f.Size, Target: f.Target,
		Mode: mode, UID: f.UID, GID: f.GID, ATime: f.ModifiedAt, MTime: f.ModifiedAt, CTime: f.ModifiedAt,
	}
}
