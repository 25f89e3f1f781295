package gateway

import "github.com/labstack/echo/v4"

func (s *server) snapshotRoutes(e *echo.Echo) {
	const one = "/v1/sessions/:id"
	repeatable, once := s.forward(true), s.forward(false)
	e.POST(one+"/fork", repeatable)
	e.POST(one+"/forks", repeatable)
	e.POST(one+"/snapshots", repeatable)
	e.POST(one+"/rollback", once)
	e.POST(one+"/rescue", once)
	e.GET("/v1/snapshots", repeatable)
	e.GET("/v1/snapshots/:name", repeatable)
	e.DELETE("/v1/snapshots/:name", once)
}
