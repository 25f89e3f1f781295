package protocol

import "time"

// Limits on background builds, and on their uploads.
const (
	MaxBuildUploads    = 500  // that one build names, and that a tenant keeps
	MaxBuildLogEntries = 1000 // in one page
)

// BuildState is how far a background build has come.
type BuildState string

// The states of a background build. The last two are final.
const (
	BuildWaiting   BuildState = "waiting" // to be started
	BuildRunning   BuildState = "running"
	BuildSucceeded BuildState = "succeeded"
	BuildFailed    BuildState = "failed"
)

// NewBuild is the body of POST /v1/builds. Tags and Limits are for a start that gives none.
type NewBuild struct {
	Template string      `json:"template"`
	Tags     []string    `json:"tags,omitempty"`
	Limits   MachineSize `json:"limits,omitzero"`
}

// Validate returns a problem that names the first thing wrong with b.
func (b NewBuild) Validate() error {
	if err := CheckName("template", b.Template); err != nil {
		return err
	}
	return CheckTags(b.Tags)
}

// Build is a build that goes on without its caller.
type Build struct {
	// ID is a UUID.
	ID string `json:"id"`
	NewBuild
	State BuildState `json:"state"`
	// Version is the one that it made, and Problem why it made none.
	Version   int       `json:"version,omitempty"`
	Problem   *Problem  `json:"problem,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// BuildList is a tenant's background builds, newest first.
type BuildList struct {
	Builds []Build `json:"builds"`
}

// BuildLog is a build, and a part of its log. Once the build has ended, an empty part is the end of the log.
type BuildLog struct {
	Build   Build           `json:"build"`
	Entries []BuildLogEntry `json:"entries"`
}

// BuildLogEntry has Step, which says what began, or else Output: a line that it printed, without the line's end.
type BuildLogEntry struct {
	At     time.Time `json:"at"`
	Step   string    `json:"step,omitempty"`
	Output string    `json:"output,omitempty"`
}
