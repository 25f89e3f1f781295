package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/protocol"
)

// accessFlags say what a session may reach, and the secrets that it has.
type accessFlags struct{ allow, secret *[]string }

func addAccessFlags(flags *pflag.FlagSet) accessFlags {
	return accessFlags{
		allow:  flags.StringArray("allow", nil, "let it connect to `NAME[:PORT]`, *.NAME, a range or '*'; may be repeated, or \"none\""),
		secret: addSecretFlag(flags),
	}
}

func addSecretFlag(flags *pflag.FlagSet) *[]string {
	return flags.StringArray("secret", nil, "give it the variable `NAME` of this shell as a secret; may be repeated. Options follow commas:\n"+
		"from=PATH (read the value there), file, mode=440, host=NAME (broker it), username=NAME, ttl=1h")
}

// network is nil unless --allow was given.
func (f accessFlags) network() *protocol.Network {
	if len(*f.allow) == 0 {
		return nil
	}
	return &protocol.Network{Allow: policyPaths(splitEntries(*f.allow))}
}

// splitEntries reads the values of a flag that may be repeated, and may have commas.
func splitEntries(values []string) (entries []string) {
	for _, value := range values {
		for entry := range strings.SplitSeq(value, ",") {
			entries = append(entries, TrimPasted(entry))
		}
	}
	return entries
}

func (f accessFlags) secrets() (map[string]protocol.Secret, error) { return parseSecrets(*f.secret) }

// parseSecrets takes no value from the command line, where other users and the shell's history would see it.
func parseSecrets(specs []string) (secrets map[string]protocol.Secret, err error) {
	for _, spec := range specs {
		options := strings.Split(spec, ",")
		name := TrimPasted(options[0])
		if name, _, inline := strings.Cut(name, "="); inline {
			return nil, usageErrorf("--secret takes no value, which other users could see: export %s and give --secret %[1]s, or give --secret %[1]s,from=PATH", name)
		}
		secret, err := parseSecret(name, options[1:])
		if err != nil {
			return nil, usageErrorf("--secret %s: %v", name, err)
		}
		if secrets == nil {
			secrets = map[string]protocol.Secret{}
		}
		secrets[name] = secret
	}
	return secrets, nil
}

func parseSecret(name string, options []string) (secret protocol.Secret, err error) {
	var from string
	for _, option := range options {
		switch key, value, _ := strings.Cut(strings.TrimSpace(option), "="); key {
		case "from":
			from = value
		case "file":
			secret.File = true
		case "mode":
			secret.File, secret.Mode = true, value
		case "host":
			secret.Host = value
		case "username":
			secret.Username = value
		case "ttl":
			var ttl durationFlag
			if err := ttl.Set(value); err != nil {
				return secret, err
			}
			secret.TTL = *ttl.value
		default:
			return secret, fmt.Errorf("there is no option %q; there are from, file, mode, host, username and ttl", key)
		}
	}
	if from == "" {
		if secret.Value = os.Getenv(name); secret.Value == "" {
			return secret, errors.New("this shell has not exported that variable")
		}
		return secret, nil
	}
	file, err := os.Open(from)
	if err != nil {
		return secret, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, protocol.MaxSecretBytes+1))
	if len(content) > protocol.MaxSecretBytes { // before trimming could make the part that was read fit
		err = fmt.Errorf("%s has more than %d bytes", from, protocol.MaxSecretBytes)
	} else if err == nil && !utf8.Valid(content) {
		err = errors.New("a secret is UTF-8 text; encode other bytes, as with base64")
	}
	if secret.Value = string(content); !secret.File {
		secret.Value = strings.TrimSpace(strings.TrimPrefix(secret.Value, "\uFEFF"))
	}
	return secret, err
}
