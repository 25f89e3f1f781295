package secrets

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/mask"
)

// maxProcessSecretsBytes bounds the values that running processes have of their own.
const maxProcessSecretsBytes = 256 << 10

// Live is the Set of a session that is awake, which is newer than its record's. The session's lock guards it.
type Live struct {
	set  Set
	hide func(mask.Set)
}

// NewLive calls hide now and at each change, so that a value is masked before the guest can have it.
func NewLive(set Set, hide func(mask.Set)) *Live {
	l := &Live{hide: hide}
	l.replace(set)
	return l
}

func (l *Live) replace(set Set) {
	l.set = set
	l.hide(set.Masks())
}

// Set returns the secrets as they are now.
func (l *Live) Set() Set { return l.set }

// Update is [Set.Update].
func (l *Live) Update(changes map[string]*protocol.Secret, now time.Time) {
	l.replace(l.set.Update(changes, now))
}

// UpdateEnv is [Set.UpdateEnv].
func (l *Live) UpdateEnv(changes map[string]*string) { l.set = l.set.UpdateEnv(changes) }

// AddProcess gives a process secrets of its own.
func (l *Live) AddProcess(key guest.Key, given map[string]protocol.Secret) error {
	if len(given) == 0 {
		return nil
	}
	next := l.set
	next.Processes = map[guest.Key]Named{key: Accept(given, time.Now())}
	maps.Copy(next.Processes, l.set.Processes)
	total := 0
	for _, own := range next.Processes {
		for _, secret := range own {
			total += len(secret.Given.Value)
		}
	}
	if total > maxProcessSecretsBytes {
		return protocol.ErrLimitExceeded.Errorf(
			"the secrets of the running processes may have %d bytes between them", maxProcessSecretsBytes)
	}
	l.replace(next)
	return nil
}

// KeepOnly retires the secrets of every process but those that are running.
func (l *Live) KeepOnly(running []guest.Key) {
	if len(l.set.Processes) == 0 {
		return
	}
	next := l.set
	next.Processes = map[guest.Key]Named{}
	for key, own := range l.set.Processes {
		if slices.Contains(running, key) {
			next.Processes[key] = own
		} else {
			next = next.retire(own)
		}
	}
	l.replace(next)
}

// ForAgent returns a start of the process with that key as the agent gets it.
// The one that is stored has no secrets.
func (l *Live) ForAgent(key guest.Key, start guest.Start) *guest.Start {
	now := time.Now()
	own := l.set.Processes[key]
	env := l.set.Secrets.env(now, guest.SecretsFolder)
	maps.DeleteFunc(env, func(name, _ string) bool { return slices.Contains(start.OwnEnv, name) })
	maps.Copy(env, own.env(now, fmt.Sprintf("%s/%d", guest.SecretsFolder, start.Key)))
	start.Secrets = own.files(now)
	start.SecretEnv = slices.Sorted(maps.Keys(env))
	start.Env = Merge(start.Env, env)
	return &start
}
