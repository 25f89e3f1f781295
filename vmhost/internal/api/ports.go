//go:build linux

package api

func (s *Server) portRoutes() map[string]handler { return nil }
