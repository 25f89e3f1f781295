package gateway

import "github.com/labstack/echo/v4"

func (s *server) volumeRoutes(e *echo.Echo) {
	const one = "/v1/volumes/:name"
	e.POST("/v1/volumes", s.forward(true))
	e.GET("/v1/volumes", s.forward(true))
	e.PUT(one, s.upload)
	e.GET(one, s.forward(true))
	e.DELETE(one, s.forward(false))
}
