//go:build linux

package api

import "github.com/berth-sh/berth/protocol"

func drain(r *request) error {
	if r.PathValue("name") != r.host.ID {
		return protocol.ErrHostNotFound.Errorf("that vmhost has stopped, and another has its address")
	}
	r.log.Info("an operator has asked for a drain", "by", r.principal.Subject, "issuer", r.principal.Issuer)
	r.Drain()
	return r.done(nil)
}
