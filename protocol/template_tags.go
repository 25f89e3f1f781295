package protocol

import "time"

const (
	// DefaultTag is given to a version whose build names no tags.
	DefaultTag = "default"
	// MaxTags bounds the tags of all of an owner's templates together.
	MaxTags = 1024
	// MaxTagsAtOnce bounds those of one build, and each list of one change.
	MaxTagsAtOnce = 32
)

// Tag is a name for one version of a template, which can be moved to another.
type Tag struct {
	Name    string `json:"name"`
	Version int    `json:"version"`
	// Build is the background build that made the version, if one did.
	Build string    `json:"build,omitempty"`
	SetAt time.Time `json:"set_at"`
}

// TagChange is the body of PATCH /v1/templates/{name}/tags.
type TagChange struct {
	Set    []string `json:"set,omitempty"`
	Remove []string `json:"remove,omitempty"`
}

// CheckTags returns a problem that names the first thing wrong with some tags.
func CheckTags(tags []string) error {
	if len(tags) > MaxTagsAtOnce {
		return ErrLimitExceeded.Errorf("a request may name %d tags, not %d", MaxTagsAtOnce, len(tags))
	}
	for _, tag := range tags {
		if err := CheckName("tag", tag); err != nil {
			return err
		}
	}
	return nil
}
