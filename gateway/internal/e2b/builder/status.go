package builder

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

var statuses = map[protocol.BuildState]string{
	protocol.BuildWaiting: "waiting", protocol.BuildRunning: "building",
	protocol.BuildSucceeded: "ready", protocol.BuildFailed: "error",
}

type status struct {
	TemplateID string     `json:"templateID"`
	BuildID    string     `json:"buildID"`
	Status     string     `json:"status"`
	Logs       []string   `json:"logs"`
	LogEntries []logEntry `json:"logEntries"`
	Reason     *reason    `json:"reason,omitempty"`
}

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}

// reason has a Step from which the SDKs find the line of the caller's program: "base", a number or "finalize".
type reason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

// readBuild returns the one that the path names.
func readBuild(c echo.Context, caller *backend.Caller, offset, limit int) (*protocol.BuildLog, error) {
	page, err := caller.Build(c.Request().Context(), c.Param("build"), offset, limit)
	if err == nil && page.Build.Template != referenceIn(c).name {
		return nil, protocol.ErrBuildNotFound.Errorf("build %s is of another template", page.Build.ID)
	}
	return page, err
}

func buildStatus(c echo.Context, caller *backend.Caller) error {
	offset := 0
	if echo.QueryParamsBinder(c).Int("logsOffset", &offset).BindError() != nil {
		return protocol.ErrInvalidRequest.Errorf("logsOffset must be a number")
	}
	limit, err := wire.PageSize(c)
	if err != nil {
		return err
	}
	page, err := readBuild(c, caller, offset, limit)
	if err != nil {
		return err
	}
	build := page.Build
	answer := status{
		TemplateID: build.Template, BuildID: build.ID, Status: statuses[build.State],
		Logs: []string{}, LogEntries: []logEntry{},
	}
	for _, entry := range page.Entries {
		message, _ := inTermsOfSteps(entry.Step)
		message += entry.Output
		answer.Logs = append(answer.Logs, message)
		answer.LogEntries = append(answer.LogEntries, logEntry{entry.At, "info", message})
	}
	if build.Problem != nil {
		answer.Reason = &reason{}
		answer.Reason.Message, answer.Reason.Step = inTermsOfSteps(build.Problem.Detail)
	}
	return frontend.Answer(c, http.StatusOK, answer, nil)
}

var (
	lineOfDockerfile = regexp.MustCompile(`^(?:Dockerfile )?line (\d{1,9}): `)
	// runsAccountScript takes in as much of the script as a title has, but not the failure that may follow.
	runsAccountScript = regexp.MustCompile(`^RUN \["/bin/sh","-c","# setting up a user.*?(: it ended|$)`)
	uploadFolder      = regexp.MustCompile(`^(COPY [^[]*\["(?:\\")?)[0-9a-f]{64}`)
)

// inTermsOfSteps rewrites a title or a failure that names a line, since the caller has seen no Dockerfile.
func inTermsOfSteps(text string) (message, step string) {
	if strings.HasPrefix(text, "the start command") {
		return text, "finalize"
	}
	match := lineOfDockerfile.FindStringSubmatch(text)
	if match == nil {
		return text, ""
	}
	line, _ := strconv.Atoi(match[1]) // nine digits
	rest := runsAccountScript.ReplaceAllString(text[len(match[0]):], "setting up the user$1")
	rest = uploadFolder.ReplaceAllString(rest, "$1.")
	number := stepOfLine(line)
	if number == 0 {
		return "base: " + rest, "base"
	}
	return fmt.Sprintf("step %d: %s", number, rest), strconv.Itoa(number)
}
