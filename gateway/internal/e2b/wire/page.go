package wire

import (
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/protocol"
)

const maxPageSize = 100

// PageSize returns the limit that a request for a list gives.
func PageSize(c echo.Context) (int, error) {
	limit := maxPageSize
	if echo.QueryParamsBinder(c).Int("limit", &limit).BindError() != nil || limit < 1 || limit > maxPageSize {
		return 0, protocol.ErrInvalidRequest.Errorf("limit must be a number from 1 to %d", maxPageSize)
	}
	return limit, nil
}

// SetNextToken says where a list goes on.
func SetNextToken(c echo.Context, next string) {
	c.Response().Header().Set("X-Next-Token", next)
	c.Response().Header().Add("Access-Control-Expose-Headers", "X-Next-Token")
}
