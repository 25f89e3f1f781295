package protocol

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Limits on a [Recipe].
const (
	MaxRecipeSteps    = 100
	MaxRecipePackages = 500 // of each kind
	MaxStartTimeout   = Duration(10 * time.Minute)
	maxReferenceBytes = 512 // of an image or a package
)

// Recipe says how a template is made. It has one of From, Image and Dockerfile, or comes with an uploaded
// image, or with a context that has a Dockerfile. Its other parts are applied to that source.
type Recipe struct {
	// From is a template, as in "default" or "data:3".
	From string `json:"from,omitempty"`
	// Image is an OCI image in a registry, as in "docker.io/library/alpine:3".
	Image string `json:"image,omitempty"`
	// Dockerfile is the text of one. BuildArgs are for its ARG instructions. Target is a stage, by default the last.
	Dockerfile string            `json:"dockerfile,omitempty"`
	BuildArgs  map[string]string `json:"build_args,omitempty"`
	Target     string            `json:"target,omitempty"`
	// Files are copied from the context before anything is installed.
	Files []RecipeFile `json:"files,omitempty"`
	// Upgrade installs apt's updates first. A rebuild always does.
	Upgrade  bool         `json:"upgrade,omitempty"`
	Packages PackageLists `json:"packages,omitzero"`
	// Steps are shell commands, which run as root after the packages are installed.
	Steps []string `json:"steps,omitempty"`
	// Network is where the steps may connect to.
	Network Network `json:"network,omitzero"`
	// Limits sizes the machine that runs the steps, and the first base.
	Limits MachineSize `json:"limits,omitzero"`
	// Env adds to that of the source. User, Workdir and Start replace the source's.
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	Start   StartCommand      `json:"start,omitzero"`
	// Isolation is empty for any, or IsolationMicroVM. That binds the build, its sessions, and templates made from it.
	Isolation Isolation `json:"isolation,omitempty"`
}

// PackageLists names packages as each installer takes them, with or without versions.
type PackageLists struct {
	Apt []string `json:"apt,omitempty"`
	Pip []string `json:"pip,omitempty"`
	Npm []string `json:"npm,omitempty"`
}

// MachineSize is the part of [Limits] that a template is booted for. Zero asks for the default.
type MachineSize struct {
	VCPUs     int `json:"vcpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty" yaml:"memory_mib"`
	DiskMiB   int `json:"disk_mib,omitempty" yaml:"disk_mib"`
}

// AsLimits returns limits that ask for just this.
func (s MachineSize) AsLimits() Limits {
	return Limits{VCPUs: s.VCPUs, MemoryMiB: s.MemoryMiB, DiskMiB: s.DiskMiB}
}

// StartCommand is a program that every session of a template finds running.
type StartCommand struct {
	Command string `json:"command"`
	// It is ready once the command Ready succeeds and something listens on Port. Both are optional.
	Ready string `json:"ready,omitempty"`
	Port  int    `json:"port,omitempty"`
	// Timeout bounds the wait for that. Zero is two minutes.
	Timeout Duration `json:"timeout,omitempty"`
}

// RegistryCredentials sign in to the registry of a recipe's image for one build, and are not stored.
type RegistryCredentials struct {
	Username string `json:"username"`
	Password string `json:"password"`
	// Host is the only registry that gets them. It is needed if a Dockerfile names several.
	Host string `json:"host,omitempty"`
}

// BuildRequest is the body of PUT /v1/templates/{name}, or its part "recipe".
type BuildRequest struct {
	Recipe
	Credentials RegistryCredentials `json:"credentials,omitzero"`
	Secrets     BuildSecrets        `json:"secrets,omitempty"`
	// NoCache runs every step of a Dockerfile.
	NoCache bool `json:"no_cache,omitempty"`
	// Ignore, unless empty, is read in place of the context's .dockerignore file.
	Ignore string `json:"ignore,omitempty"`
	// Uploads names tars that were sent before. Each is the folder of its name in the context.
	Uploads []string `json:"uploads,omitempty"`
	// Tags move to the new version. With none, that is [DefaultTag].
	Tags []string `json:"tags,omitempty"`
}

// RebuildRequest is the body of POST /v1/templates/{name}/rebuild.
type RebuildRequest struct {
	Credentials RegistryCredentials `json:"credentials,omitzero"`
	Secrets     BuildSecrets        `json:"secrets,omitempty"`
}

// BuildEvent is one line of the answer to a build. The last has Template or
// Problem. An empty one only shows that the build goes on.
type BuildEvent struct {
	// Step says what begins now, and Output is some of what it printed.
	Step     string    `json:"step,omitempty"`
	Output   string    `json:"output,omitempty"`
	Template *Template `json:"template,omitempty"`
	Problem  *Problem  `json:"problem,omitempty"`
}

// Template is one version of a template. A list leaves out its contents.
type Template struct {
	Name string `json:"name"`
	// Version is zero for the built-in template. Versions lists all that exist, oldest first.
	Version   int       `json:"version"`
	Versions  []int     `json:"versions,omitempty"`
	Shared    bool      `json:"shared"`
	CreatedAt time.Time `json:"created_at,omitzero"`
	// Tags are those of all its versions, by name. Build is the background build that made this one, if one did.
	Tags  []Tag  `json:"tags,omitempty"`
	Build string `json:"build,omitempty"`
	TemplateContents
}

// TemplateContents is what a version was made from, and what is in it.
type TemplateContents struct {
	Recipe Recipe `json:"recipe,omitzero"`
	// Source is the template and version, or the digest of the image, that the recipe's source was.
	Source string `json:"source,omitempty"`
	// UsedContext says that it took files from a context, which was not kept. Secrets has the ids of those it used.
	UsedContext bool     `json:"used_context,omitempty"`
	Secrets     []string `json:"secrets,omitempty"`
	// Kernel is the release, as uname -r prints it. OwnKernel says that it was uploaded with the recipe.
	Kernel    string `json:"kernel,omitempty"`
	OwnKernel bool   `json:"own_kernel,omitempty"`
	// Bytes is the size of its root disk.
	Bytes    int64              `json:"bytes,omitempty"`
	Env      map[string]string  `json:"env,omitempty"`
	User     string             `json:"user,omitempty"`
	Workdir  string             `json:"workdir,omitempty"`
	Start    StartCommand       `json:"start,omitzero"`
	Packages []InstalledPackage `json:"packages,omitempty"`
	// ChoseWorkspace says that Workdir is /workspace because the template asked for that.
	ChoseWorkspace bool `json:"chose_workspace,omitempty"`
}

// InstalledPackage is a package that was found in a template.
type InstalledPackage struct {
	// Manager is "apt", "apk", "pip" or "npm".
	Manager string `json:"manager"`
	Name    string `json:"name"`
	Version string `json:"version"`
}

// TemplateList is the body of GET /v1/templates: the latest version of each, by name.
type TemplateList struct {
	Templates []Template `json:"templates"`
}

// ParseTemplate splits "name" or "name:3". A version of zero is the latest.
func ParseTemplate(text string) (name string, version int, err error) {
	name, number, pinned := strings.Cut(text, ":")
	if err := CheckName("template", name); err != nil || !pinned {
		return name, 0, err
	}
	version, err = strconv.Atoi(number)
	if err != nil || version < 1 {
		return "", 0, ErrInvalidRequest.Errorf("the version in template %.80q must be a whole number from 1 up", text)
	}
	return name, version, nil
}

// Validate returns a problem that names the first thing wrong with r.
func (r *Recipe) Validate() error {
	commands := append([]string{r.Start.Command, r.Start.Ready}, r.Steps...)
	switch {
	case r.From != "" && r.Image != "":
		return ErrInvalidRequest.Errorf("give from or image, not both")
	case r.Dockerfile != "" && r.From+r.Image != "":
		return ErrInvalidRequest.Errorf("a Dockerfile names its own source, so give neither from nor image with it")
	case len(r.Dockerfile) > MaxDockerfileBytes:
		return ErrLimitExceeded.Errorf("a Dockerfile may have at most %d KiB", MaxDockerfileBytes>>10)
	case len(r.Files) > MaxRecipeFiles:
		return ErrLimitExceeded.Errorf("the recipe has %d files; the limit is %d", len(r.Files), MaxRecipeFiles)
	case len(r.Image) > maxReferenceBytes || len(r.User) > MaxNameBytes:
		return ErrLimitExceeded.Errorf("image may have %d bytes and user %d", maxReferenceBytes, MaxNameBytes)
	case len(r.Steps) > MaxRecipeSteps:
		return ErrLimitExceeded.Errorf("the recipe has %d steps; the limit is %d", len(r.Steps), MaxRecipeSteps)
	case slices.ContainsFunc(r.Steps, func(step string) bool { return strings.TrimSpace(step) == "" }):
		return ErrInvalidRequest.Errorf("a step cannot be empty")
	case slices.ContainsFunc(commands, func(command string) bool { return len(command) > MaxCommandBytes }):
		return ErrLimitExceeded.Errorf("a step or command may have at most %d bytes", MaxCommandBytes)
	case strings.ContainsRune(strings.Join(commands, "")+r.User+r.Workdir, 0):
		return ErrInvalidRequest.Errorf("steps, commands, user and workdir cannot contain a NUL byte")
	case r.Workdir != "" && (r.Workdir[0] != '/' || len(r.Workdir) > MaxPathBytes):
		return ErrInvalidRequest.Errorf("workdir must start with '/' and have at most %d bytes", MaxPathBytes)
	case r.Start != StartCommand{} && strings.TrimSpace(r.Start.Command) == "":
		return ErrInvalidRequest.Errorf("start needs a command")
	case r.Isolation != "" && r.Isolation != IsolationMicroVM:
		return ErrInvalidRequest.Errorf("a recipe's isolation can only be %s; leave it out for any", IsolationMicroVM)
	case r.Start.Port < 0 || r.Start.Port > 65535:
		return ErrInvalidRequest.Errorf("start.port must be from 1 to 65535")
	case r.Start.Timeout > MaxStartTimeout:
		return ErrLimitExceeded.Errorf("start.timeout may be at most %s", MaxStartTimeout)
	}
	if r.From != "" {
		if _, _, err := ParseTemplate(r.From); err != nil {
			return err
		}
	}
	for _, list := range [][]string{r.Packages.Apt, r.Packages.Pip, r.Packages.Npm} {
		if len(list) > MaxRecipePackages {
			return ErrLimitExceeded.Errorf("a list of packages may have at most %d, not %d", MaxRecipePackages,
				len(list))
		}
		for _, name := range list {
			if name == "" || name[0] == '-' || len(name) > maxReferenceBytes || strings.ContainsAny(name, "\x00\r\n") {
				return ErrInvalidRequest.Errorf(
					"package %.80q must be one line of 1 to %d bytes that does not start with '-'",
					name, maxReferenceBytes)
			}
		}
	}
	for _, file := range r.Files {
		if err := file.validate(); err != nil {
			return err
		}
	}
	if problem, ok := errors.AsType[*Problem](CheckEnv(r.BuildArgs)); ok {
		return problem.Code.Errorf("build_args: %s", problem.Detail)
	}
	return CheckEnv(r.Env)
}

// Validate returns a problem that names the first thing wrong with r.
func (r *BuildRequest) Validate() error {
	if len(r.Ignore) > MaxIgnoreBytes {
		return ErrLimitExceeded.Errorf("%s may have at most %d KiB", IgnoreFileName, MaxIgnoreBytes>>10)
	}
	if len(r.Uploads) > MaxBuildUploads {
		return ErrLimitExceeded.Errorf("a build may name %d uploads, not %d", MaxBuildUploads, len(r.Uploads))
	}
	for _, name := range r.Uploads {
		if err := CheckName("upload", name); err != nil {
			return err
		}
	}
	if err := CheckTags(r.Tags); err != nil {
		return err
	}
	if err := r.Secrets.Validate(); err != nil {
		return err
	}
	return r.Recipe.Validate()
}
