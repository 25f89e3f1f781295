package protocol

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Limits on a Dockerfile and its context.
const (
	MaxDockerfileBytes = 256 << 10
	MaxIgnoreBytes     = 64 << 10 // of a .dockerignore file
	MaxContextBytes    = 2 << 30  // all its files together
	MaxContextEntries  = 200_000
	MaxRecipeFiles     = 100
)

// The files at the top of a context that a build reads, even if they are ignored.
const (
	DockerfileName = "Dockerfile"
	IgnoreFileName = ".dockerignore"
	// OwnIgnoreFileName wins over IgnoreFileName when it is the context's Dockerfile that is built.
	OwnIgnoreFileName = DockerfileName + IgnoreFileName
)

// ContextSize holds a context to its limits.
type ContextSize struct {
	bytes   int64
	entries int
}

// Add counts a file, a folder or a link, and refuses the one that is too much.
func (c *ContextSize) Add(name string, bytes int64) error {
	c.bytes += min(bytes, MaxContextBytes+1)
	c.entries++
	if c.bytes > MaxContextBytes || c.entries > MaxContextEntries {
		return ErrTooLarge.Errorf("a context may have %d GiB in %d files and folders, and with %.200q it has more; "+
			"list what the build does not need in %s", MaxContextBytes>>30, MaxContextEntries, name, IgnoreFileName)
	}
	return nil
}

// RecipeFile is something that a recipe copies from its context, as COPY does.
type RecipeFile struct {
	// From is a file, a folder, or a pattern with wildcards.
	From string `json:"from"`
	// To starts from the workdir, which it is if empty.
	To string `json:"to,omitempty"`
	// Owner is "user" or "user:group", and Mode is as for chmod. The defaults are root, and the file's own mode.
	Owner string `json:"owner,omitempty"`
	Mode  string `json:"mode,omitempty"`
}

func (f RecipeFile) validate() error {
	switch {
	case f.From == "":
		return ErrInvalidRequest.Errorf("each of files needs a from")
	case slices.Contains(strings.Split(f.From, "/"), "..") || f.From[0] == '/':
		return ErrInvalidRequest.Errorf("files: %.200q is outside the context's folder", f.From)
	case max(len(f.From), len(f.To)) > MaxPathBytes || max(len(f.Owner), len(f.Mode)) > MaxNameBytes:
		return ErrLimitExceeded.Errorf(
			"files: a path may have %d bytes, and an owner or a mode %d", MaxPathBytes, MaxNameBytes)
	case strings.ContainsRune(f.From+f.To, 0):
		return ErrInvalidRequest.Errorf("files: a path cannot contain a NUL byte")
	}
	return nil
}

// BuildSecrets has values by id. Only the steps of one build see them, and they are not stored.
type BuildSecrets map[string]string

// String keeps the values out of anything that prints them by mistake.
func (BuildSecrets) String() string { return "(secrets)" }

var buildSecretID = regexp.MustCompile(`^[\w.-]{1,64}$`)

// Validate returns a problem that names the first thing wrong, and never a value.
func (s BuildSecrets) Validate() error {
	total := 0
	for _, id := range slices.Sorted(maps.Keys(s)) {
		if !buildSecretID.MatchString(id) || id == "." || id == ".." {
			return ErrInvalidRequest.Errorf("a secret's id must be 1 to 64 letters, digits, '_', '.' or '-'")
		}
		if size := len(s[id]); size < MinSecretBytes || size > MaxSecretBytes {
			return ErrLimitExceeded.Errorf(
				"secret %s must have from %d to %d bytes", id, MinSecretBytes, MaxSecretBytes)
		}
		total += len(s[id])
	}
	if len(s) > MaxSecrets || total > MaxSecretsBytes {
		return ErrLimitExceeded.Errorf(
			"there may be %d secrets, with %d bytes between them", MaxSecrets, MaxSecretsBytes)
	}
	return nil
}
