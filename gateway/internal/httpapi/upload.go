package httpapi

import (
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// upload streams a body of any size to the session's host.
func (r route) upload(c echo.Context, caller *backend.Caller) error {
	body := frontend.NewUpload(c)
	request := r.request(c)
	request.Upload, request.UploadLength = body, c.Request().ContentLength
	response, err := caller.Forward(c.Request().Context(), request)
	cutShort := body.Stop()
	if err != nil && cutShort {
		return protocol.ErrInvalidRequest.Errorf(
			"the request's body did not arrive whole, and nothing of a cut file is kept")
	}
	if err != nil {
		return err
	}
	copyResponse(c.Response(), response)
	return nil
}
