package protocol

import (
	"maps"
	"reflect"
	"time"
)

// Settings is what a session is given at its create and keeps. Its record holds this struct, its view
// shows it, and its forks inherit it. A request, a tenant's [Defaults] or a host's configuration sets
// one by having a field of the same name: see [Settings.With]. The help is for the command line's flag.
type Settings struct {
	IdleTimeout Duration `json:"idle_timeout" help:"sleep after this long with nothing to do; 0 is never"`
	// JobTimeout of zero is for ever.
	JobTimeout Duration `json:"job_timeout" help:"how long a quiet terminal job or connection keeps the session awake"`
	// CheckpointInterval of zero is never.
	CheckpointInterval Duration `json:"checkpoint_interval,omitempty" help:"how often to store it awake; 0 is never"`
	// OnCrash is empty for OnCrashWait.
	OnCrash OnCrash `json:"on_crash,omitempty" help:"\x60wait\x60 for a resume, or restore unasked"`
	// OnIncompatible is empty for OnIncompatibleBoot.
	OnIncompatible OnIncompatible `json:"on_incompatible,omitempty" help:"\x60boot\x60 if memory cannot load, or wait"`
	Ephemeral      bool           `json:"ephemeral,omitempty" help:"delete it when it would fall asleep"`
	// AwakeLimit of zero is none. OnAwakeLimit is empty for OnAwakeLimitPause.
	AwakeLimit   Duration     `json:"awake_limit,omitempty" help:"how long it may stay awake at a time; 0 is for ever"`
	OnAwakeLimit OnAwakeLimit `json:"on_awake_limit,omitempty" help:"\x60pause\x60 at that limit, or delete"`

	// Each of these is merged by a rule of its own.
	Limits   Limits            `json:"limits"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Packages Packages          `json:"packages,omitzero"`
}

// With returns s with each plain setting replaced for which the struct from has a
// field that is not zero. A field that is a pointer can thus ask for a zero.
func (s Settings) With(from any) Settings {
	for field, setting := range reflect.ValueOf(&s).Elem().Fields() {
		given := reflect.ValueOf(from).FieldByName(field.Name)
		plain := setting.Kind() != reflect.Struct && setting.Kind() != reflect.Map
		if plain && given.IsValid() && !given.IsZero() {
			setting.Set(reflect.Indirect(given))
		}
	}
	return s
}

// Limits bounds a session. In a request, zero asks for the default.
// The tags give the least that works, and the most that any ceiling may be.
type Limits struct {
	VCPUs     int `json:"vcpus,omitempty" min:"1" max:"32"`
	MemoryMiB int `json:"memory_mib,omitempty" min:"192" max:"262144"`
	DiskMiB   int `json:"disk_mib,omitempty" min:"64" max:"1048576"`
	Processes int `json:"processes,omitempty" min:"16" max:"32768"`
	// OutputBytes is how much of each stream is retained.
	OutputBytes int `json:"output_bytes,omitempty" min:"1048576" max:"134217728"`
	// CPUPercent is the machine's share of the host, where 100 is one core. On a session, zero is all of its vCPUs.
	CPUPercent int `json:"cpu_percent,omitempty" min:"10" max:"3200"`
	// CPUSeconds is how much CPU each command may use. On a session, zero is no limit.
	CPUSeconds int `json:"cpu_seconds,omitempty" min:"1" max:"1000000"`
	// FileMiB bounds each file or archive that goes through the file routes.
	FileMiB int `json:"file_mib,omitempty" min:"1" max:"1048576"`
	// NetworkMiB bounds all that the session ever sends and receives, and NetworkKiBPerSecond how fast.
	NetworkMiB          int `json:"network_mib,omitempty" min:"1" max:"1000000"`
	NetworkKiBPerSecond int `json:"network_kib_per_second,omitempty" min:"1" max:"1000000"`
	// PackagesMiB bounds all that it ever downloads from package registries.
	PackagesMiB int `json:"packages_mib,omitempty" min:"1" max:"1000000"`
}

// CreateRequest is the body of POST /v1/sessions. Every field is optional.
type CreateRequest struct {
	// Template is a name, or a name and a version as in "data:3".
	Template string `json:"template,omitempty"`
	// Snapshot names a snapshot to start from, in place of a template.
	Snapshot string `json:"snapshot,omitempty"`
	// Rescue boots the snapshot's disk and leaves its memory behind.
	Rescue bool `json:"rescue,omitempty"`
	// Restart is Rescue that also starts the snapshot's services. A size other than the snapshot's needs either.
	Restart bool `json:"restart,omitempty"`
	// Isolation is empty for the best on offer, or for the snapshot's, which cannot be changed.
	Isolation Isolation `json:"isolation,omitempty"`
	// IdleTimeout of zero never pauses; nil asks for the default.
	IdleTimeout *Duration         `json:"idle_timeout,omitempty"`
	JobTimeout  *Duration         `json:"job_timeout,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Limits      Limits            `json:"limits,omitzero"`
	// TTL deletes the session this long after it was created, awake or not.
	TTL Duration `json:"ttl,omitempty"`
	// Ephemeral sessions are deleted when they would be paused.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Sudo set to false leaves no way to root. It is true unless ReadOnlyRoot is.
	Sudo *bool `json:"sudo,omitempty"`
	// ReadOnlyRoot leaves only /workspace and /tmp writable.
	ReadOnlyRoot bool       `json:"read_only_root,omitempty"`
	Files        FilePolicy `json:"files,omitzero"`
	// Network and Packages are nil for the defaults.
	Network  *Network          `json:"network,omitempty"`
	Packages *Packages         `json:"packages,omitempty"`
	Secrets  map[string]Secret `json:"secrets,omitempty"`
	// MaskSecrets set to false leaves the values of secrets in output.
	MaskSecrets *bool   `json:"mask_secrets,omitempty"`
	Volumes     []Mount `json:"volumes,omitempty"`
	// CheckpointInterval is how often a session that stays awake is stored.
	// Zero is never; nil asks for the default.
	CheckpointInterval *Duration      `json:"checkpoint_interval,omitempty"`
	OnCrash            OnCrash        `json:"on_crash,omitempty"`
	OnIncompatible     OnIncompatible `json:"on_incompatible,omitempty"`
	AwakeLimit         Duration       `json:"awake_limit,omitempty"`
	OnAwakeLimit       OnAwakeLimit   `json:"on_awake_limit,omitempty"`
	// Queue is how long to wait for room under a quota or in the cluster, rather than be refused.
	Queue Duration `json:"queue,omitempty"`
}

// OnCrash is what becomes of a session that crashes.
type OnCrash string

// The choices. Empty is OnCrashWait.
const (
	OnCrashWait    OnCrash = "wait"    // until someone resumes it
	OnCrashRestore OnCrash = "restore" // as a resume would, unasked
)

// OnIncompatible is what becomes of a session whose memory no host can load.
type OnIncompatible string

// The choices. Empty is OnIncompatibleBoot.
const (
	OnIncompatibleBoot OnIncompatible = "boot" // its files, and keep the old state as a snapshot
	OnIncompatibleWait OnIncompatible = "wait" // for a host that can, or for a restart
)

// OnAwakeLimit is what becomes of a session that has been awake for as long as it may.
type OnAwakeLimit string

// The choices. Empty is OnAwakeLimitPause.
const (
	OnAwakeLimitPause  OnAwakeLimit = "pause"
	OnAwakeLimitDelete OnAwakeLimit = "delete"
)

// UpdateRequest is the body of PATCH /v1/sessions/{id}. Absent fields stay as
// they are; a metadata key, a variable or a secret set to null is removed.
type UpdateRequest struct {
	IdleTimeout *Duration          `json:"idle_timeout,omitempty"`
	JobTimeout  *Duration          `json:"job_timeout,omitempty"`
	Metadata    map[string]*string `json:"metadata,omitempty"`
	// TTL counts from when the session was created. Zero is never.
	TTL *Duration `json:"ttl,omitempty"`
	// Network replaces the whole allow-list.
	Network            *Network           `json:"network,omitempty"`
	Secrets            map[string]*Secret `json:"secrets,omitempty"`
	CheckpointInterval *Duration          `json:"checkpoint_interval,omitempty"`
	OnCrash            OnCrash            `json:"on_crash,omitempty"`
	OnIncompatible     OnIncompatible     `json:"on_incompatible,omitempty"`
	// AwakeLimit counts from now, and from each later wake. TimeLeft replaces what is left of it this time only.
	AwakeLimit   *Duration    `json:"awake_limit,omitempty"`
	OnAwakeLimit OnAwakeLimit `json:"on_awake_limit,omitempty"`
	TimeLeft     *Duration    `json:"time_left,omitempty"`
	// Packages replaces [Packages.Mode].
	Packages string `json:"packages,omitempty"`
	// Env is for the processes that start from now on.
	Env map[string]*string `json:"env,omitempty"`
	// Limits replaces those that it gives. A new vcpus, memory_mib or disk_mib needs Restart.
	Limits Limits `json:"limits,omitzero"`
	// Restart then boots the session's files afresh.
	Restart bool `json:"restart,omitempty"`
}

// Patch returns a copy of a map with the changes of an [UpdateRequest].
func Patch(current map[string]string, changes map[string]*string) map[string]string {
	patched := maps.Collect(maps.All(current))
	for key, value := range changes {
		delete(patched, key)
		if value != nil {
			patched[key] = *value
		}
	}
	return patched
}

// ForkRequest is the body of POST .../fork and .../forks. What it leaves out is as the parent has it.
type ForkRequest struct {
	// Count is for .../forks only.
	Count int `json:"count,omitempty"`
	// Secrets hands the parent's secrets to the fork.
	Secrets bool `json:"secrets,omitempty"`
	// Metadata is added to the parent's.
	Metadata    map[string]string `json:"metadata,omitempty"`
	IdleTimeout *Duration         `json:"idle_timeout,omitempty"`
	// TTL counts from the fork, and is never the parent's.
	TTL Duration `json:"ttl,omitempty"`
	// Paused leaves the fork asleep until it is used, so it takes no room on any host.
	Paused bool `json:"paused,omitempty"`
	// Limits replaces those that it gives. A new vcpus, memory_mib or disk_mib needs Restart.
	Limits Limits `json:"limits,omitzero"`
	// Restart boots the parent's files, so of its processes the fork has only the services.
	Restart bool `json:"restart,omitempty"`
}

// Defaults is what a tenant's sessions get unless they ask otherwise.
type Defaults struct {
	Template    string    `json:"template,omitempty"`
	Limits      Limits    `json:"limits,omitzero"`
	IdleTimeout *Duration `json:"idle_timeout,omitempty"`
	JobTimeout  *Duration `json:"job_timeout,omitempty"`
	Network     []string  `json:"network,omitzero"`
}

// Validate returns a problem that names the first thing wrong with r.
func (r *CreateRequest) Validate() error {
	if err := CheckEnv(r.Env); err != nil {
		return err
	}
	if err := r.Isolation.Validate(); err != nil {
		return err
	}
	if err := r.Files.Validate(); err != nil {
		return err
	}
	switch {
	case r.Snapshot != "" && (r.Template != "" || len(r.Volumes) > 0):
		return ErrInvalidRequest.Errorf(
			"a session from a snapshot has that snapshot's template and volumes, so give neither")
	case r.Queue.Std() > MaxQueue:
		return ErrLimitExceeded.Errorf("queue may be at most %s", MaxQueue)
	case (r.Rescue || r.Restart) && r.Snapshot == "":
		return ErrInvalidRequest.Errorf("rescue and restart need a snapshot")
	}
	if err := CheckMetadata(r.Metadata); err != nil {
		return err
	}
	if err := CheckSecrets(r.Secrets); err != nil {
		return err
	}
	return Settings{}.With(*r).validate()
}

// Validate returns a problem that names the first thing wrong with r by itself.
func (r *UpdateRequest) Validate() error {
	return Settings{}.With(*r).validate()
}

func (s Settings) validate() error {
	switch {
	case s.OnCrash != "" && s.OnCrash != OnCrashWait && s.OnCrash != OnCrashRestore:
		return ErrInvalidRequest.Errorf("on_crash must be %s or %s, not %.40q", OnCrashWait, OnCrashRestore, s.OnCrash)
	case s.OnIncompatible != "" && s.OnIncompatible != OnIncompatibleBoot && s.OnIncompatible != OnIncompatibleWait:
		return ErrInvalidRequest.Errorf(
			"on_incompatible must be %s or %s, not %.40q", OnIncompatibleBoot, OnIncompatibleWait, s.OnIncompatible)
	case s.OnAwakeLimit != "" && s.OnAwakeLimit != OnAwakeLimitPause && s.OnAwakeLimit != OnAwakeLimitDelete:
		return ErrInvalidRequest.Errorf(
			"on_awake_limit must be %s or %s, not %.40q", OnAwakeLimitPause, OnAwakeLimitDelete, s.OnAwakeLimit)
	case s.CheckpointInterval != 0 && s.CheckpointInterval.Std() < time.Second:
		return ErrLimitExceeded.Errorf("checkpoint_interval must be 0, which is never, or at least 1s")
	}
	return nil
}
