package gateway

import "github.com/labstack/echo/v4"

func (s *server) templateRoutes(e *echo.Echo) {
	const one = "/v1/templates/:name"
	e.GET("/v1/templates", s.forward(true))
	e.GET(one, s.forward(true))
	e.PUT(one, s.upload)
	e.POST(one+"/rebuild", s.forward(false))
	e.DELETE(one, s.forward(false))
}
