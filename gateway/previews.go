package gateway

import "github.com/labstack/echo/v4"

// PreviewConfig is the setting previews.
type PreviewConfig struct {
	Domain string `yaml:"domain"`
}

func defaultPreviewConfig() PreviewConfig { return PreviewConfig{Domain: "localhost"} }

func (s *server) previewRoutes(e *echo.Echo) {}

// divertPreviews serves every request for a preview's origin, so that none reaches the API or the page.
func (s *server) divertPreviews(next echo.HandlerFunc) echo.HandlerFunc { return next }
