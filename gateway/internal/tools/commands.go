package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
)

const (
	// outputBytes is how much of each stream a model gets: some 4,000 tokens.
	outputBytes = 16 << 10
	// usualWait is within the minute after which most clients give up on a call.
	usualWait   = 45 * time.Second
	longestWait = 10 * time.Minute
)

type waiting struct {
	WaitSeconds int `json:"wait_seconds,omitempty" jsonschema:"how long to wait; 45 by default, 600 at most"`
}

type runInput struct {
	sessionInput
	Command        string `json:"command" jsonschema:"a bash command line"`
	Cwd            string `json:"cwd,omitempty" jsonschema:"the folder to run in; /workspace by default"`
	Shell          string `json:"shell,omitempty" jsonschema:"any name, to keep state between commands"`
	Background     bool   `json:"background,omitempty" jsonschema:"for a server: return at once, and never time out"`
	TimeoutSeconds int    `json:"timeout_seconds,omitempty" jsonschema:"kill it after this long; 600 by default"`
	waiting
}

type processInput struct {
	sessionInput
	Process string `json:"process" jsonschema:"the id that run_command gave"`
}

type waitInput struct {
	processInput
	waiting
}

func (t tools) run(ctx context.Context, in runInput) (mcp.Content, error) {
	request := protocol.ProcessRequest{Command: in.Command, Cwd: in.Cwd, Shell: in.Shell, Background: in.Background}
	if in.TimeoutSeconds < 0 || in.TimeoutSeconds > 1_000_000 {
		return nil, errors.New("timeout_seconds must be from 1 to 1000000")
	}
	if in.TimeoutSeconds > 0 {
		request.Timeout = new(protocol.Duration(time.Duration(in.TimeoutSeconds) * time.Second))
	}
	process, err := t.StartProcess(ctx, in.Session, request)
	if err != nil {
		return nil, err
	}
	if in.Background && in.WaitSeconds == 0 {
		return textf("started in the background as process %s; wait_command shows its output", process.ID), nil
	}
	return t.wait(ctx, waitInput{processInput{in.sessionInput, process.ID}, in.waiting})
}

func (t tools) wait(ctx context.Context, in waitInput) (mcp.Content, error) {
	timeout := usualWait
	if in.WaitSeconds > 0 {
		timeout = time.Duration(min(in.WaitSeconds, int(longestWait.Seconds()))) * time.Second
	}
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := t.Wait(waitCtx, in.Session, in.Process, outputBytes)
	if err != nil && waitCtx.Err() != nil && ctx.Err() == nil {
		result, err = t.soFar(ctx, in.processInput)
	}
	if err != nil {
		return nil, fmt.Errorf("process %s may have run, but its result cannot be had: %w", in.Process, err)
	}
	return textf("%s", report(*result)), nil
}

func (t tools) kill(ctx context.Context, in processInput) (mcp.Content, error) {
	if _, err := t.KillProcess(ctx, in.Session, in.Process); err != nil {
		return nil, err
	}
	return t.wait(ctx, waitInput{processInput: in})
}

// soFar returns a process that may still run, with the end of its output.
func (t tools) soFar(ctx context.Context, in processInput) (*protocol.Result, error) {
	process, err := t.Process(ctx, in.Session, in.Process)
	if err != nil {
		return nil, err
	}
	tail := func(stream protocol.Stream, end int64) (string, error) {
		from := max(0, end-outputBytes)
		body, err := t.Output(ctx, in.Session, in.Process, stream, from)
		if err != nil {
			return "", err
		}
		defer body.Close()
		data, err := io.ReadAll(io.LimitReader(body, outputBytes))
		if from > 0 {
			return fmt.Sprintf("[... %d bytes omitted ...]\n%s", from, data), err
		}
		return string(data), err
	}
	result := &protocol.Result{Process: *process}
	result.Stdout, err = tail(protocol.Stdout, process.StdoutBytes)
	if err != nil {
		return nil, err
	}
	result.Stderr, err = tail(protocol.Stderr, process.StderrBytes)
	return result, err
}

// report is a result as a model reads it best: how it ended, and then only the streams that have something.
func report(r protocol.Result) string {
	var text strings.Builder
	switch {
	case r.Status == protocol.StatusRunning:
		fmt.Fprintf(&text, "still running as process %s; call wait_command or kill_command", r.ID)
	case r.Status == protocol.StatusExited && r.ExitCode != nil:
		fmt.Fprintf(&text, "exit code %d", *r.ExitCode)
	case r.Status == protocol.StatusSignaled:
		fmt.Fprintf(&text, "ended by signal %s", r.Signal)
	default:
		fmt.Fprintf(&text, "did not finish: %s", r.Status)
	}
	for _, stream := range [][2]string{{"stdout", r.Stdout}, {"stderr", r.Stderr}} {
		if stream[1] != "" {
			fmt.Fprintf(&text, "\n--- %s ---\n%s", stream[0], strings.TrimSuffix(stripEscapes(stream[1]), "\n"))
		}
	}
	if r.Truncated {
		text.WriteString("\n[the output was long: redirect it to a file, and read parts with read_file]")
	}
	return text.String()
}

var (
	escapes     = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))`)
	overwritten = regexp.MustCompile(`[^\n]*\r([^\r\n])`)
)

// stripEscapes drops colours, and what a progress bar has drawn over, which only cost a model tokens.
func stripEscapes(output string) string {
	output = escapes.ReplaceAllString(strings.ToValidUTF8(output, "\uFFFD"), "")
	return overwritten.ReplaceAllString(output, "$1")
}
