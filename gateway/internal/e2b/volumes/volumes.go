// Package volumes serves E2B's routes for volumes and their content. A volume's id is its name.
package volumes

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const tokenLife = 24 * time.Hour

var volumePass = access.Pass{Audience: "berth-e2b-volume", TTL: tokenLife}

type server struct{ gate *access.Gate }

// Register adds the routes.
func Register(routes wire.Routes, gate *access.Gate) {
	s := server{gate}
	routes.Serve(http.MethodPost, "/volumes", gate.Keyed(s.create))
	routes.Serve(http.MethodGet, "/volumes", gate.Keyed(list))
	routes.Serve(http.MethodGet, "/volumes/:volume", gate.Keyed(s.get))
	routes.Serve(http.MethodDelete, "/volumes/:volume", gate.Keyed(destroy))

	const at = "/volumecontent/:volume/"
	routes.Serve(http.MethodGet, at+"path", s.withContent(stat))
	routes.Serve(http.MethodPatch, at+"path", s.withContent(changeMetadata))
	routes.Serve(http.MethodDelete, at+"path", s.withContent(remove))
	routes.Serve(http.MethodGet, at+"dir", s.withContent(listFolder))
	routes.Serve(http.MethodPost, at+"dir", s.withContent(makeFolder))
	routes.Serve(http.MethodGet, at+"file", s.withContent(download))
	routes.Serve(http.MethodPut, at+"file", s.withContent(upload))
}

type volume struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Token    string `json:"token,omitempty"`
	Domain   string `json:"domain,omitempty"`
}

// identityOf differs between a volume and a later one of its name.
func identityOf(v *protocol.Volume) string { return fmt.Sprint(v.Name, "@", v.CreatedAt.UnixNano()) }

// contentDomain is for an SDK that lacks E2B_VOLUME_API_URL, and so sends content to https://api.DOMAIN. Unless that
// can be this gateway, it is a name that never resolves. With none, the token and the files would go to E2B.
func contentDomain(r *http.Request) string {
	if domain, ok := strings.CutPrefix(r.Host, "api."); ok && frontend.SchemeOf(r) == "https" {
		return domain
	}
	scheme, domain := cluster.PreviewOriginFrom(r.Context()).Split()
	if scheme == "https" && !strings.HasPrefix(domain+":", "localhost:") { // every name there leads to a gateway
		return domain
	}
	return "set-e2b-volume-api-url.invalid"
}

func (s server) answerWithToken(c echo.Context, status int, caller *backend.Caller, v *protocol.Volume) error {
	token, err := s.gate.SignPass(volumePass, caller, identityOf(v))
	return frontend.Answer(c, status, volume{v.Name, v.Name, token, contentDomain(c.Request())}, err)
}

func (s server) create(c echo.Context, caller *backend.Caller) error {
	var body struct {
		Name string `json:"name"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	made, err := caller.CreateVolume(c.Request().Context(), protocol.VolumeRequest{Name: body.Name})
	if err != nil {
		return err
	}
	return s.answerWithToken(c, http.StatusCreated, caller, made)
}

func (s server) get(c echo.Context, caller *backend.Caller) error {
	name, err := nameIn(c)
	if err != nil {
		return err
	}
	found, err := caller.Volume(c.Request().Context(), name)
	if err != nil {
		return err
	}
	return s.answerWithToken(c, http.StatusOK, caller, found)
}

func list(c echo.Context, caller *backend.Caller) error {
	all, err := caller.Volumes(c.Request().Context())
	if err != nil {
		return err
	}
	listed := []volume{}
	for _, v := range all.Volumes {
		listed = append(listed, volume{VolumeID: v.Name, Name: v.Name})
	}
	return frontend.Answer(c, http.StatusOK, listed, nil)
}

func destroy(c echo.Context, caller *backend.Caller) error {
	name, err := nameIn(c)
	if err != nil {
		return err
	}
	return wire.Done(c, caller.DeleteVolume(c.Request().Context(), name))
}

func nameIn(c echo.Context) (string, error) {
	name := c.Param("volume")
	if !protocol.ValidName(name) {
		return "", protocol.ErrVolumeNotFound.Errorf("there is no volume %.80q", name)
	}
	return name, nil
}
