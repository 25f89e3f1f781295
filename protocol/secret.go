package protocol

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Secret is a value that the API takes and never gives back. In JSON, a string
// stands for a secret with only a value.
//
// Processes find it in the variable of its name. If it is a File, the variable
// NAME_FILE has its path. If it has a Host, the variable has only a placeholder.
type Secret struct {
	Value string `json:"value"`
	// File keeps it on a tmpfs, with Mode in octal, which is "400" unless given.
	File bool   `json:"file,omitempty"`
	Mode string `json:"mode,omitempty"`
	// Host, a name with or without a port, gets it in HTTPS requests, in place of its placeholder: in
	// Authorization, x-api-key and the other usual headers, in Header, and in the parameter Query.
	Host   string `json:"host,omitempty"`
	Header string `json:"header,omitempty"`
	Query  string `json:"query,omitempty"`
	// A request with no credentials gets its host's only secret in Authorization:
	// as a bearer token or, with a Username, as the password of Basic.
	Username string `json:"username,omitempty"`
	// TTL withdraws it this long after it was given.
	TTL Duration `json:"ttl,omitempty"`
}

// SecretInfo is what can be read of a [Secret].
type SecretInfo struct {
	Name      string    `json:"name"`
	File      bool      `json:"file,omitempty"`
	Host      string    `json:"host,omitempty"`
	Header    string    `json:"header,omitempty"`
	Query     string    `json:"query,omitempty"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Limits on the secrets of a session, and on those of a process.
const (
	MaxSecrets      = 64
	MinSecretBytes  = 4 // a shorter one could not be masked without masking everything
	MaxSecretBytes  = 16 << 10
	MaxSecretsBytes = 64 << 10 // all values together
)

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Secret) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		*s = Secret{}
		return json.Unmarshal(data, &s.Value)
	}
	type fields Secret
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*fields)(s))
}

// String keeps the value out of anything that prints a secret by mistake.
func (Secret) String() string { return "(secret)" }

// FileMode returns the permissions of a secret that is a file.
func (s Secret) FileMode() (uint32, error) {
	if s.Mode == "" {
		return 0o400, nil
	}
	mode, err := strconv.ParseUint(s.Mode, 8, 9)
	return uint32(mode), err
}

var (
	secretName   = regexp.MustCompile(`^[A-Za-z_]\w{0,63}$`)
	brokeredHost = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?(:[0-9]{1,5})?$`)
	headerName   = regexp.MustCompile(`^[\w.-]{1,128}$`)
	queryName    = regexp.MustCompile(`^[\w.~$:\[\]-]{1,128}$`)
	// transportHeader matches those that the broker sets or removes, since they say how a request travels.
	transportHeader = regexp.MustCompile(`(?i)^(host|connection|keep-alive|upgrade|expect|te|trailer|forwarded|` +
		`content-length|(accept|transfer)-encoding|proxy-(authenticate|authorization|connection)|` +
		`x-forwarded-(for|host|proto)|sec-websocket-(extensions|key))$`)
)

// CheckSecrets returns a problem that names the first thing wrong, and never a value.
func CheckSecrets(secrets map[string]Secret) error {
	total := 0
	for name, secret := range secrets {
		if !secretName.MatchString(name) {
			return ErrInvalidRequest.Errorf(
				"a secret's name must be 1 to 64 letters, digits or '_', and not start with a digit")
		}
		if mistake := secret.mistake(); mistake != "" {
			return ErrInvalidRequest.Errorf("secret %s: %s", name, mistake)
		}
		if size := len(secret.Value); size < MinSecretBytes || size > MaxSecretBytes {
			return ErrLimitExceeded.Errorf("secret %s must have from %d to %d bytes", name, MinSecretBytes,
				MaxSecretBytes)
		}
		total += len(secret.Value)
	}
	if len(secrets) > MaxSecrets || total > MaxSecretsBytes {
		return ErrLimitExceeded.Errorf("there may be %d secrets, with %d bytes between them", MaxSecrets,
			MaxSecretsBytes)
	}
	return nil
}

func (s Secret) mistake() string {
	_, modeErr := s.FileMode()
	control := func(r rune) bool { return r < ' ' || r == 0x7f }
	switch {
	case modeErr != nil:
		return `mode must be in octal, such as "400"`
	case s.Mode != "" && !s.File:
		return "only a file has a mode"
	case !s.File && strings.ContainsRune(s.Value, 0):
		return "only a file can hold a NUL byte"
	case s.Host == "" && s.Username != "":
		return "a username needs a host"
	case s.Host == "" && (s.Header != "" || s.Query != ""):
		return "a header or a query needs a host"
	case s.Host == "":
		return ""
	case s.File:
		return "a secret with a host never enters the guest, so it cannot be a file"
	case !brokeredHost.MatchString(s.Host):
		return `host must be one name, such as "api.example.com" or "git.example.com:8443"`
	case s.Header != "" && !headerName.MatchString(s.Header):
		return `header must be one name of at most 128 bytes, with no value, such as "X-Service-Key"`
	case transportHeader.MatchString(s.Header):
		return "that header says how a request travels, and cannot carry a secret"
	case s.Query != "" && !queryName.MatchString(s.Query):
		return `query must be one parameter's name of at most 128 bytes, with no value, such as "key"`
	case strings.ContainsFunc(strings.TrimSpace(s.Value)+s.Username, control) || strings.Contains(s.Username, ":") ||
		len(s.Username) > 256:
		return "a header cannot hold control characters, nor a username a ':' or over 256 bytes"
	}
	return ""
}
