package gateway

import "github.com/labstack/echo/v4"

func (s *server) tenantRoutes(e *echo.Echo) {
	repeatable := s.forward(true)
	e.GET("/v1/tenants", repeatable)
	e.GET("/v1/tenants/:tenant", repeatable)
	e.PUT("/v1/tenants/:tenant", repeatable)
	e.DELETE("/v1/tenants/:tenant", repeatable)
}
