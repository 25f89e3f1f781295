//go:build linux

package api

func (s *Server) hostRoutes() map[string]handler { return nil }
