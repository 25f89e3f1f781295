package builder

import (
	"net/http"
	"net/url"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

const (
	uploadPath = "/templates/uploads"
	// uploadLinkLife is how long an upload may take to begin.
	uploadLinkLife = 30 * time.Minute
)

var uploadPass = access.Pass{Audience: "berth-e2b-upload", TTL: uploadLinkLife}

// uploads takes the files of COPY steps. The SDKs send them with no key, under a hash of their own making.
type uploads struct{ gate *access.Gate }

// link never says that the files are present, since they could be dropped before the build starts.
func (u uploads) link(c echo.Context, caller *backend.Caller) error {
	if err := caller.Identity.CheckScope(protocol.OpUploadForBuild.Scope); err != nil {
		return err
	}
	if err := protocol.CheckName("the files' hash", c.Param("hash")); err != nil {
		return err
	}
	token, err := u.gate.SignPass(uploadPass, caller, c.Param("hash"))
	r := c.Request()
	link := url.URL{Scheme: frontend.SchemeOf(r), Host: r.Host, Path: uploadPath, RawQuery: "token=" + token}
	return frontend.Answer(c, http.StatusCreated, map[string]any{"present": false, "url": link.String()}, err)
}

func (u uploads) receive(c echo.Context) error {
	caller, name, err := u.gate.AdmitPass(c, uploadPass, c.QueryParam("token"))
	if err != nil {
		return err
	}
	body := frontend.NewUpload(c)
	defer body.Stop()
	if err := caller.UploadForBuild(c.Request().Context(), name, body, c.Request().ContentLength); err != nil {
		return err
	}
	return c.NoContent(http.StatusOK)
}
