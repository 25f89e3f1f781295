//go:build linux

package api

func (s *Server) templateRoutes() map[string]handler { return nil }
