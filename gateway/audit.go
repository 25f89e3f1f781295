package gateway

import "github.com/labstack/echo/v4"

func (s *server) auditRoutes(e *echo.Echo) {}
