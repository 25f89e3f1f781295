//go:build linux

package api

func (s *Server) auditRoutes() map[string]handler { return nil }
