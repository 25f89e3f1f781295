package gateway

import "github.com/labstack/echo/v4"

func (s *server) volumeRoutes(e *echo.Echo) {}
