package volumes

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// defaultOwner is the id of the default template's user, and of its group.
const defaultOwner = 1000

// options is what a request asks, but for the content of a file.
type options struct {
	metadata
	// Path is clean, and starts at the volume's root.
	Path  string
	Depth int
	Force bool
}

// metadata has nil for what is not asked.
type metadata struct {
	UID  *uint32 `json:"uid"`
	GID  *uint32 `json:"gid"`
	Mode *uint32 `json:"mode"`
}

func readOptions(c echo.Context) (o options, err error) {
	if err := protocol.CheckPath("path", c.QueryParam("path")); err != nil {
		return o, err
	}
	o.Path, o.Depth = path.Clean("/"+c.QueryParam("path")), 1
	err = echo.QueryParamsBinder(c).Int("depth", &o.Depth).Bool("force", &o.Force).BindError()
	for name, into := range map[string]**uint32{"uid": &o.UID, "gid": &o.GID, "mode": &o.Mode} {
		if text := c.QueryParam(name); text != "" {
			number, mistake := strconv.ParseUint(text, 10, 32)
			*into, err = new(uint32(number)), errors.Join(err, mistake)
		}
	}
	if err != nil || o.Depth < 1 {
		return o, protocol.ErrInvalidRequest.Errorf(
			"uid, gid and mode must be whole numbers, depth one from 1 up, and force true or false")
	}
	if c.Request().Method == http.MethodPatch {
		if err := frontend.ReadJSON(c, &o.metadata); err != nil {
			return o, err
		}
	}
	if o.Mode != nil && *o.Mode > protocol.MaxModeBits {
		return o, protocol.ErrInvalidRequest.Errorf("mode must be from 0 to 7777 in octal, not %o", *o.Mode)
	}
	return o, nil
}

// owner returns "uid:gid", with those of the arguments for what is not asked.
func (m metadata) owner(uid, gid int) string {
	if m.UID != nil {
		uid = int(*m.UID)
	}
	if m.GID != nil {
		gid = int(*m.GID)
	}
	return fmt.Sprintf("%d:%d", uid, gid)
}

func (m metadata) hasOwner() bool { return m.UID != nil || m.GID != nil }
