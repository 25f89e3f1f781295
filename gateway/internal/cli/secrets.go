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

func addSecretFlag(flags *pflag.FlagSet) *[]string {
	return flags.StringArray("secret", nil,
		"give it the variable `NAME` of this shell as a secret; may be repeated. Options follow commas:\n"+
			"from=PATH (read the value there), file, mode=440, ttl=1h, host=NAME (broker it), username=NAME,\n"+
			"header=NAME and query=NAME (where else the broker replaces its placeholder)")
}

// parseSecrets takes no value from the command line, where other users and the shell's history would see it.
func parseSecrets(specs []string) (map[string]protocol.Secret, error) {
	secrets := map[string]protocol.Secret{}
	for _, spec := range specs {
		options := strings.Split(spec, ",")
		name, _, inline := strings.Cut(Trim(options[0]), "=")
		if inline {
			return nil, usageErrorf("--secret takes no value, which other users could see: "+
				"export %s and give --secret %[1]s, or give --secret %[1]s,from=PATH", name)
		}
		secret, err := parseSecret(name, options[1:])
		if err != nil {
			return nil, usageErrorf("--secret %s: %v", name, err)
		}
		secrets[name] = secret
	}
	return secrets, nil
}

func parseSecret(name string, options []string) (secret protocol.Secret, err error) {
	var from string
	for _, option := range options {
		key, value, _ := strings.Cut(strings.TrimSpace(option), "=")
		switch key {
		case "from":
			from = value
		case "file":
			secret.File = true
		case "mode":
			secret.File = true
			secret.Mode = value
		case "host":
			secret.Host = value
		case "header":
			secret.Header = value
		case "query":
			secret.Query = value
		case "username":
			secret.Username = value
		case "ttl":
			secret.TTL, err = protocol.ParseDuration(value)
		default:
			const known = "from, file, mode, host, header, query, username and ttl"
			err = fmt.Errorf("there is no option %q; there are %s", key, known)
		}
		if err != nil {
			return secret, err
		}
	}
	if from != "" {
		secret.Value, err = readSecret(from, secret.File)
		return secret, err
	}
	secret.Value = os.Getenv(name)
	if secret.Value == "" {
		return secret, errors.New("this shell has not exported that variable")
	}
	return secret, nil
}

// readSecret keeps every byte of a secret that is to be a file.
func readSecret(path string, exactly bool) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, protocol.MaxSecretBytes+1))
	if len(content) > protocol.MaxSecretBytes { // before trimming could make the part that was read fit
		return "", fmt.Errorf("%s has more than %d bytes", path, protocol.MaxSecretBytes)
	}
	value := string(content)
	if !exactly {
		value = Trim(value)
	}
	if !utf8.ValidString(value) {
		return "", errors.New("a secret is UTF-8 text; encode other bytes, as with base64")
	}
	return value, err
}
