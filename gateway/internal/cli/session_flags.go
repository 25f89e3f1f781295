package cli

import (
	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/protocol"
)

// sessionFlags are the settings that a session can be created with, and changed to.
type sessionFlags struct {
	protocol.UpdateRequest
	allow   []string
	secrets *[]string
}

func addSessionFlags(flags *pflag.FlagSet) *sessionFlags {
	s := &sessionFlags{secrets: addSecretFlag(flags)}
	flags.Var(optionalDurationFlag(&s.IdleTimeout), "idle-timeout",
		"sleep after this long with nothing to do; 0 is never")
	flags.Var(optionalDurationFlag(&s.JobTimeout), "job-timeout",
		"how long a quiet job in a terminal keeps the session awake")
	flags.Var(optionalDurationFlag(&s.CheckpointInterval), "checkpoint-interval",
		"how often to store it while it stays awake; 0 is never")
	flags.Var(optionalDurationFlag(&s.TTL), "ttl", "delete it this long after it is created, awake or not; 0 is never")
	flags.Var(trimmedFlag(&s.OnCrash), "on-crash", "`wait` for a resume, or restore unasked")
	flags.Var(entriesFlag(&s.allow), "allow",
		"let it connect to `NAME[:PORT]`, *.NAME, a range or '*'; may be repeated, or \"none\"")
	return s
}

// applyTo copies the settings that were given into a request for a new session.
func (s *sessionFlags) applyTo(r *protocol.CreateRequest) (err error) {
	r.IdleTimeout = s.IdleTimeout
	r.JobTimeout = s.JobTimeout
	r.CheckpointInterval = s.CheckpointInterval
	r.OnCrash = s.OnCrash
	if s.TTL != nil {
		r.TTL = *s.TTL
	}
	if s.allow != nil {
		r.Network = &protocol.Network{Allow: withoutNone(s.allow)}
	}
	r.Secrets, err = parseSecrets(*s.secrets)
	return err
}
