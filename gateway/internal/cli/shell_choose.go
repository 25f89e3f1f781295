package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const mainTerminal = "main"

// chooseSession returns the session that was named, the one that the token is
// bound to, the newest usable one, or a new one.
func (c *call) chooseSession(ctx context.Context, notes io.Writer) (string, error) {
	if len(c.args) == 1 {
		return c.args[0], nil
	}
	// The claim is only a hint: the gateway verifies the token.
	claims := jwt.MapClaims{}
	if _, _, err := jwt.NewParser().ParseUnverified(c.token, claims); err == nil {
		if id, _ := claims["session"].(string); id != "" {
			output.Notef(notes, "using the token's session, %s", id)
			return id, nil
		}
	}
	for session, err := range c.Sessions(ctx, client.ListOptions{}) {
		if err != nil {
			return "", err
		}
		if session.State != protocol.StateTerminated && session.State != protocol.StateCrashed {
			output.Notef(notes, "using the newest session, %s (%s)", session.ID, session.State)
			return session.ID, nil
		}
	}
	session, err := c.CreateSession(ctx, protocol.CreateRequest{})
	if err != nil {
		return "", err
	}
	output.Notef(notes, "created session %s", session.ID)
	return session.ID, nil
}

func freshName(stem string) string { return stem + "-" + strings.ToLower(rand.Text()[:6]) }

// runningMain returns main, or else the oldest of its successors, if one is running.
func runningMain(processes []protocol.Process) string {
	found := ""
	for _, p := range processes {
		successor := found == "" && strings.HasPrefix(p.ID, mainTerminal+"-")
		if p.PTY != nil && p.Status == protocol.StatusRunning && (p.ID == mainTerminal || successor) {
			found = p.ID
		}
	}
	return found
}

// terminalToOpen returns the terminal to start or return to. One asked for by
// name is opened even if it has ended, to show its last screen and exit code.
func terminalToOpen(processes []protocol.Process, name string, fresh bool) (string, error) {
	find := func(id string) int {
		return slices.IndexFunc(processes, func(p protocol.Process) bool { return p.ID == id })
	}
	if name != "" {
		switch i := find(name); {
		case i >= 0 && fresh:
			return "", fmt.Errorf("a new terminal cannot be called %s: the name is taken", name)
		case i >= 0 && processes[i].PTY == nil:
			return "", fmt.Errorf("%s is a command, not a terminal", name)
		}
		return name, nil
	}
	if running := runningMain(processes); running != "" && !fresh {
		return running, nil
	}
	if fresh || find(mainTerminal) >= 0 {
		return freshName(mainTerminal), nil
	}
	return mainTerminal, nil
}

// terminalToView returns the terminal that a reader most likely means: the one
// in use, else the newest that runs, else the newest. It is empty if there is none.
func terminalToView(processes []protocol.Process) string {
	if running := runningMain(processes); running != "" {
		return running
	}
	var best protocol.Process
	for _, p := range processes {
		if p.PTY != nil && (p.Status == protocol.StatusRunning || best.Status != protocol.StatusRunning) {
			best = p
		}
	}
	return best.ID
}
