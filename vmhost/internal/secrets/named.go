package secrets

import (
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Named is the secrets of a session or of one process, by name.
type Named map[string]Secret

// Secret is one as it was given, and when it ends.
type Secret struct {
	Given     protocol.Secret `json:"given"`
	ExpiresAt time.Time       `json:"expires_at,omitzero"`
}

// Accept starts the life of secrets that are given now.
func Accept(given map[string]protocol.Secret, now time.Time) Named {
	accepted := Named{}
	for name, value := range given {
		s := Secret{Given: value}
		if value.TTL > 0 {
			s.ExpiresAt = now.Add(value.TTL.Std()).UTC()
		}
		accepted[name] = s
	}
	return accepted
}

// live yields those that have not expired, in order of name.
func (all Named) live(now time.Time) iter.Seq2[string, Secret] {
	return func(yield func(string, Secret) bool) {
		for _, name := range slices.Sorted(maps.Keys(all)) {
			s := all[name]
			if (s.ExpiresAt.IsZero() || now.Before(s.ExpiresAt)) && !yield(name, s) {
				return
			}
		}
	}
}

// given returns the values that a guest gets, which are all but the brokered ones.
func (all Named) given() (values []string) {
	for _, s := range all {
		if s.Given.Host == "" {
			values = append(values, s.Given.Value)
		}
	}
	return values
}

func (all Named) files(now time.Time) (files []guest.SecretFile) {
	for name, s := range all.live(now) {
		if s.Given.File {
			mode, _ := s.Given.FileMode() // checked when it was given
			file := guest.SecretFile{Name: name, Data: []byte(s.Given.Value), Mode: mode, ExpiresAt: s.ExpiresAt}
			files = append(files, file)
		}
	}
	return files
}

// env returns the variables by which a process finds the secrets, whose files lie in folder.
func (all Named) env(now time.Time, folder string) map[string]string {
	env := map[string]string{}
	for name, s := range all.live(now) {
		switch {
		case s.Given.File:
			env[name+"_FILE"] = path.Join(folder, name)
		case s.Given.Host != "":
			env[name] = egress.Placeholder(name)
		default:
			env[name] = s.Given.Value
		}
	}
	return env
}

// Credentials returns those that the broker puts into requests.
func (all Named) Credentials(now time.Time) (credentials []egress.Credential) {
	for name, s := range all.live(now) {
		if s.Given.Host != "" {
			credentials = append(credentials, egress.Credential{
				Name: name, Host: s.Given.Host, Value: s.Given.Value, Username: s.Given.Username,
				Header: s.Given.Header, Query: s.Given.Query, ExpiresAt: s.ExpiresAt,
			})
		}
	}
	return credentials
}

func (all Named) describe(now time.Time) (infos []protocol.SecretInfo) {
	for name, s := range all.live(now) {
		infos = append(infos, protocol.SecretInfo{
			Name: name, File: s.Given.File, Host: s.Given.Host, Header: s.Given.Header, Query: s.Given.Query,
			ExpiresAt: s.ExpiresAt,
		})
	}
	return infos
}

// Check judges them together, as they would be after a change. The hosts of brokered ones count as allowed.
func (all Named) Check(now time.Time, ceiling []string) error {
	given := map[string]protocol.Secret{}
	for name, s := range all.live(now) {
		given[name] = s.Given
	}
	if err := protocol.CheckSecrets(given); err != nil {
		return err
	}
	for name, s := range all.live(now) {
		host := strings.ToLower(s.Given.Host)
		if host == "" {
			continue
		}
		if !strings.Contains(host, ":") {
			host += ":443"
		}
		if _, err := egress.Check([]string{host}, ceiling); err != nil {
			problem := protocol.AsProblem(err)
			detail := strings.TrimPrefix(problem.Detail, "network.allow: ")
			return problem.Code.Errorf("the host of secret %s: %s", name, detail)
		}
	}
	return nil
}
