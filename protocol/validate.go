package protocol

import (
	"slices"
	"strings"
)

// ValidName reports whether name can be the id of a process or a writer, a
// tenant or a metadata key: it is safe in a URL and in a bucket key.
func ValidName(name string) bool {
	for i, c := range []byte(name) {
		alphanumeric := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9'
		if !alphanumeric && (i == 0 || c != '_' && c != '-' && c != '.') {
			return false
		}
	}
	return name != "" && len(name) <= MaxNameBytes
}

// CheckName returns a problem that calls name what, unless [ValidName] accepts it.
func CheckName(what, name string) error {
	if ValidName(name) {
		return nil
	}
	return ErrInvalidRequest.Errorf(
		"%s %.80q must be 1 to %d letters, digits, '_', '-' or '.', and start with a letter or digit",
		what, name, MaxNameBytes)
}

var signals = strings.Fields("HUP INT QUIT ABRT KILL USR1 USR2 PIPE ALRM TERM CONT STOP TSTP WINCH")

// ParseSignal returns the signal's name in capitals and without "SIG".
func ParseSignal(name string) (string, error) {
	short := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG")
	if !slices.Contains(signals, short) {
		return "", ErrInvalidRequest.Errorf("signal %.40q is not one of %s", name, strings.Join(signals, ", "))
	}
	return short, nil
}

// Validate returns a problem if no terminal can have this size.
func (s Size) Validate() error {
	if s.Cols < 2 || s.Cols > MaxCols || s.Rows < 1 || s.Rows > MaxRows {
		return ErrInvalidRequest.Errorf(
			"a terminal has 2 to %d cols and 1 to %d rows, not %d by %d", MaxCols, MaxRows, s.Cols, s.Rows)
	}
	return nil
}

// CheckMetadata returns a problem if no session can carry this metadata.
func CheckMetadata(metadata map[string]string) error {
	if len(metadata) > MaxMetadata {
		return ErrLimitExceeded.Errorf("metadata has %d entries; the limit is %d", len(metadata), MaxMetadata)
	}
	for key, value := range metadata {
		if err := CheckName("metadata key", key); err != nil {
			return err
		}
		if len(value) > MaxMetadataText {
			return ErrLimitExceeded.Errorf(
				"metadata %q has %d bytes; the limit is %d", key, len(value), MaxMetadataText)
		}
	}
	return nil
}

// Validate returns a problem that names the first thing wrong with r.
func (r *ProcessRequest) Validate() error {
	if r.ID != "" {
		if err := CheckName("process id", r.ID); err != nil {
			return err
		}
	}
	text := r.Command + strings.Join(r.Argv, " ")
	switch {
	case r.Command != "" && len(r.Argv) > 0:
		return ErrInvalidRequest.Errorf("give command or argv, not both")
	case len(r.Argv) > 0 && r.Argv[0] == "":
		return ErrInvalidRequest.Errorf("argv starts with an empty program name")
	case r.Watch != nil && (text != "" || r.PTY != nil || r.Stdin):
		return ErrInvalidRequest.Errorf("watch takes no command, argv, pty or stdin")
	case r.Watch != nil && r.Watch.PollWithin > 0 && r.Pipe != nil:
		return ErrInvalidRequest.Errorf("a watch that is polled takes no pipe")
	case text == "" && r.PTY == nil && r.Watch == nil:
		return ErrInvalidRequest.Errorf("give command, argv, pty or watch")
	case r.Shell != "" && (r.Command == "" || r.PTY != nil):
		return ErrInvalidRequest.Errorf("a named shell takes a command, and no argv or pty")
	case r.Shell != "" && !ValidName(r.Shell):
		return CheckName("shell", r.Shell)
	case r.Restart != "" && r.Restart != RestartAlways && r.Restart != RestartOnFailure:
		return ErrInvalidRequest.Errorf(
			"restart must be %s or %s, not %.40q", RestartAlways, RestartOnFailure, r.Restart)
	case r.Restart != "" && (r.PTY != nil || r.Stdin || r.Shell != "" || r.Watch != nil || r.Pipe != nil):
		return ErrInvalidRequest.Errorf("a process that restarts takes no pty, stdin, shell, watch or pipe")
	case r.CPUSeconds < 0:
		return ErrInvalidRequest.Errorf("cpu_seconds cannot be negative")
	case len(text) > MaxCommandBytes:
		return ErrLimitExceeded.Errorf("the command has %d bytes; the limit is %d", len(text), MaxCommandBytes)
	case len(r.Cwd) > MaxPathBytes || len(r.User) > MaxNameBytes:
		return ErrLimitExceeded.Errorf("cwd may have %d bytes and user %d", MaxPathBytes, MaxNameBytes)
	case len(r.Tag) > MaxTagBytes:
		return ErrLimitExceeded.Errorf("the tag has %d bytes; the limit is %d", len(r.Tag), MaxTagBytes)
	case strings.ContainsRune(text+r.Cwd+r.User, 0):
		return ErrInvalidRequest.Errorf("command, argv, cwd and user cannot contain a NUL byte")
	}
	if r.PTY != nil {
		if err := r.PTY.Validate(); err != nil {
			return err
		}
	}
	if r.Pipe != nil {
		if err := r.Pipe.Validate(); err != nil {
			return err
		}
	}
	if r.Watch != nil {
		if err := r.Watch.Validate(); err != nil {
			return err
		}
	}
	if err := CheckSecrets(r.Secrets); err != nil {
		return err
	}
	for name, secret := range r.Secrets {
		if secret.Host != "" {
			return ErrInvalidRequest.Errorf(
				"secret %s: only a session's secret can have a host, since the broker cannot tell processes apart",
				name)
		}
	}
	return CheckEnv(r.Env)
}

// CheckEnv refuses variables that no process could be given.
func CheckEnv(env map[string]string) error {
	total := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return ErrInvalidRequest.Errorf(
				"env %.80q: a name cannot be empty or contain '=', and neither name nor value a NUL byte", name)
		}
		total += len(name) + len(value)
	}
	if total > MaxEnvBytes {
		return ErrLimitExceeded.Errorf("env has %d bytes; the limit is %d", total, MaxEnvBytes)
	}
	return nil
}
