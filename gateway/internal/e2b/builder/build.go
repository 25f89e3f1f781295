package builder

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// leastDiskMiB keeps a small wish for free space from making a disk that the steps would fill.
const leastDiskMiB = 10 << 10

type createRequest struct {
	Name          string   `json:"name"`
	Alias         string   `json:"alias"`
	Tags          []string `json:"tags"`
	CPUCount      int      `json:"cpuCount"`
	MemoryMB      int      `json:"memoryMB"`
	MinFreeDiskMB int      `json:"minFreeDiskMb"`
	MaxCPUCount   int      `json:"maxCpuCount"`
	MaxMemoryMB   int      `json:"maxMemoryMB"`
}

func createBuild(c echo.Context, caller *backend.Caller) error {
	ctx := c.Request().Context()
	var body createRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	if body.MaxCPUCount != 0 || body.MaxMemoryMB != 0 {
		return wire.Unsupported("templates with a range of sizes", "any sandbox may ask for a size of its own")
	}
	r := parseReference(cmp.Or(body.Name, body.Alias))
	asked := protocol.NewBuild{Template: r.name, Tags: body.Tags}
	if len(body.Tags) == 0 || strings.Contains(r.text, ":") && !slices.Contains(body.Tags, r.tag) {
		asked.Tags = append(asked.Tags, r.tag)
	}
	asked.Limits = protocol.MachineSize{VCPUs: body.CPUCount, MemoryMiB: body.MemoryMB}
	if body.MinFreeDiskMB > 0 {
		asked.Limits.DiskMiB = max(body.MinFreeDiskMB, leastDiskMiB)
	}
	if err := checkHidesNoSnapshot(ctx, caller, r); err != nil {
		return err
	}
	build, err := caller.CreateBuild(ctx, asked)
	if err != nil {
		return err
	}
	names := []string{build.Template}
	return frontend.Answer(c, http.StatusAccepted, map[string]any{
		"templateID": build.Template, "buildID": build.ID, "public": false,
		"names": names, "aliases": names, "tags": build.Tags,
	}, nil)
}

func checkHidesNoSnapshot(ctx context.Context, caller *backend.Caller, r reference) error {
	if err := protocol.CheckName("template", r.name); err != nil {
		return err
	}
	taken, err := hasSnapshot(ctx, caller, r.name)
	if taken {
		return protocol.ErrNameTaken.Errorf("a snapshot has the name %s; choose another", r.name)
	}
	return err
}

type startRequest struct {
	FromImage    string    `json:"fromImage"`
	FromTemplate string    `json:"fromTemplate"`
	Registry     *registry `json:"fromImageRegistry"`
	Force        bool      `json:"force"`
	Steps        []step    `json:"steps"`
	StartCmd     string    `json:"startCmd"`
	ReadyCmd     string    `json:"readyCmd"`
}

type registry struct {
	Type               string `json:"type"`
	Username           string `json:"username"`
	Password           string `json:"password"`
	ServiceAccountJSON string `json:"serviceAccountJson"`
	AWSAccessKeyID     string `json:"awsAccessKeyId"`
	AWSSecretAccessKey string `json:"awsSecretAccessKey"`
	AWSRegion          string `json:"awsRegion"`
}

func (r *registry) credentials() (none protocol.RegistryCredentials, _ error) {
	switch {
	case r == nil:
		return none, nil
	case r.Type == "registry":
		return protocol.RegistryCredentials{Username: r.Username, Password: r.Password}, nil
	case r.Type == "gcp":
		return protocol.RegistryCredentials{Username: "_json_key", Password: r.ServiceAccountJSON}, nil
	case r.Type == "aws":
		return none, wire.Unsupported("signing in to a registry with AWS keys",
			"give the username AWS, and the password that `aws ecr get-login-password` prints")
	}
	return none, protocol.ErrInvalidRequest.Errorf("a registry's type is registry or gcp, not %.40q", r.Type)
}

func startBuild(c echo.Context, caller *backend.Caller) error {
	ctx := c.Request().Context()
	var body startRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	page, err := readBuild(c, caller, 0, 1)
	if err != nil {
		return err
	}
	from, err := body.source(ctx, caller, page.Build.Template)
	if err != nil {
		return err
	}
	request, err := translate(from, body.Steps, body.start(from))
	if err != nil {
		return err
	}
	request.NoCache = request.NoCache || body.Force
	request.Credentials, err = body.Registry.credentials()
	if err != nil {
		return err
	}
	if _, err := caller.StartBuild(ctx, page.Build.ID, request); err != nil {
		return err
	}
	return c.NoContent(http.StatusAccepted)
}

var (
	baseImage = regexp.MustCompile(`^(docker\.io/)?e2bdev/base(:latest)?$`)
	imageName = regexp.MustCompile(`^[A-Za-z0-9\[][\w./:@\[\]-]*$`)
)

// source returns what the steps start from, in a build of a template.
func (r *startRequest) source(ctx context.Context, caller *backend.Caller, building string) (source, error) {
	switch {
	case (r.FromImage == "") == (r.FromTemplate == ""):
		return source{}, protocol.ErrInvalidRequest.Errorf("give one of fromImage and fromTemplate")
	case r.FromTemplate != "":
		return templateSource(ctx, caller, parseReference(r.FromTemplate), building)
	case baseImage.MatchString(r.FromImage):
		return source{name: defaultTemplate, hasUser: true}, nil
	case !imageName.MatchString(r.FromImage):
		return source{}, protocol.ErrInvalidRequest.Errorf("%.200q is not the name of an image", r.FromImage)
	case !strings.Contains(r.FromImage, "/"): // or a template of that name would win
		return source{name: "docker.io/library/" + r.FromImage}, nil
	}
	return source{name: r.FromImage}, nil
}

func templateSource(ctx context.Context, caller *backend.Caller, r reference, building string) (source, error) {
	if r.name == building { // in a Dockerfile that would be an image
		return source{}, wire.Unsupported("building a template on an earlier version of itself", "use another name")
	}
	parent, err := r.find(ctx, caller)
	if err != nil {
		return source{}, err
	}
	from := source{name: pinned(parent), start: parent.Start}
	from.hasUser = parent.Name == defaultTemplate || parent.User == defaultUser
	from.hasWorkdir = choseWorkdir(parent)
	return from, nil
}

// choseWorkdir is false of a template that is in its user's home, as one whose steps set no workdir is.
func choseWorkdir(t *protocol.Template) bool {
	user, _, _ := strings.Cut(t.User, ":")
	return t.ChoseWorkspace || !slices.Contains([]string{"", "/workspace", homeOf(user)}, t.Workdir)
}

// listensOn is how the SDKs wait for a port. It needs a program that few images have.
var listensOn = regexp.MustCompile(`^\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]$`)

// start returns nothing if the source's start command is to stay as it is.
func (r *startRequest) start(from source) protocol.StartCommand {
	if r.StartCmd+r.ReadyCmd == "" {
		return protocol.StartCommand{}
	}
	start := protocol.StartCommand{
		Command: cmp.Or(r.StartCmd, from.start.Command, "true"), Ready: r.ReadyCmd, Timeout: protocol.MaxStartTimeout,
	}
	if match := listensOn.FindStringSubmatch(r.ReadyCmd); match != nil {
		start.Ready = ""
		start.Port, _ = strconv.Atoi(match[1]) // five digits
	}
	return start
}
