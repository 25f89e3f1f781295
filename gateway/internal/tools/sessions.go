package tools

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
)

const listedSessions = 50

type sessionInput struct {
	Session string `json:"session" jsonschema:"the session's id"`
}

type createInput struct {
	Template  string    `json:"template,omitempty" jsonschema:"the template to start from"`
	Snapshot  string    `json:"snapshot,omitempty" jsonschema:"a named snapshot to start from instead"`
	Isolation string    `json:"isolation,omitempty" jsonschema:"microvm or gvisor; the best on offer by default"`
	Allow     []string  `json:"allow,omitempty" jsonschema:"hosts it may reach, such as github.com or *.example.com"`
	Env       variables `json:"env,omitempty" jsonschema:"variables for every command, each as NAME=value"`
	TTL       string    `json:"ttl,omitempty" jsonschema:"delete it after this long, such as 2h"`
}

func (t tools) create(ctx context.Context, in createInput) (mcp.Content, error) {
	request := protocol.CreateRequest{
		Template: in.Template, Snapshot: in.Snapshot, Env: in.Env, Metadata: map[string]string{"created_by": "mcp"},
		Isolation: protocol.Isolation(in.Isolation),
	}
	if in.Allow != nil {
		request.Network = &protocol.Network{Allow: in.Allow}
	}
	if in.TTL != "" {
		if err := request.TTL.UnmarshalText([]byte(in.TTL)); err != nil {
			return nil, fmt.Errorf("ttl: %w", err)
		}
	}
	session, err := t.CreateSession(ctx, request)
	if err != nil {
		return nil, err
	}
	return textf("%s", describe(*session)), nil
}

func describe(s protocol.Session) string {
	return fmt.Sprintf("session: %s (%s; template %s; %d MiB; network: %s; packages: %s)",
		s.ID, s.State, s.Template, s.Limits.MemoryMiB,
		cmp.Or(strings.Join(s.Network.Allow, ", "), "none"), s.Packages.Mode)
}

type listInput struct {
	Limit int `json:"limit,omitempty" jsonschema:"how many; 50 by default, 200 at most"`
}

func (t tools) list(ctx context.Context, in listInput) (mcp.Content, error) {
	if in.Limit < 0 || in.Limit > protocol.MaxPageSize {
		return nil, fmt.Errorf("limit must be from 1 to %d", protocol.MaxPageSize)
	}
	page, err := t.ListSessions(ctx, cmp.Or(in.Limit, listedSessions))
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, session := range page.Sessions {
		lines = append(lines, describe(session))
	}
	if page.NextCursor != "" {
		lines = append(lines, "[older sessions are left out]")
	}
	return textf("%s", cmp.Or(strings.Join(lines, "\n"), "there are no sessions")), nil
}

func (t tools) fork(ctx context.Context, in sessionInput) (mcp.Content, error) {
	fork, err := t.Fork(ctx, in.Session, protocol.ForkRequest{})
	if err != nil {
		return nil, err
	}
	return textf("%s", describe(*fork)), nil
}

func (t tools) remove(ctx context.Context, in sessionInput) (mcp.Content, error) {
	return textf("deleted %s", in.Session), t.DeleteSession(ctx, in.Session)
}
