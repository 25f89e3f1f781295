package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func auditCommand() *cobra.Command {
	cmd := NewCommand("audit [ID]", cobra.MaximumNArgs(1), "Show what a session did, or follow the events of all")
	cmd.Long = `Show a session's audit trail, oldest first. It outlasts the session.

With --follow, go on to print events as they come: those of every session that
you own, if no ID is given. With --json, each event is one line.`
	cmd.Example = `  berth audit ID
  berth audit ID --kind process,network.connection
  berth audit --follow
  berth audit --follow --after start --json >> audit.jsonl`
	var options client.EventOptions
	follow := cmd.Flags().BoolP("follow", "f", false, "print new events until interrupted")
	names := cmd.Flags().StringSlice("kind", nil, "only these kinds, each whole or the part before its dot")
	cmd.Flags().Var(trimmedFlag(&options.After), "after",
		`follow from this cursor of an event, or from "start", in place of the trail`)
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		options.Session = c.arg(0)
		for _, name := range *names {
			options.Kinds = append(options.Kinds, protocol.AuditKind(name))
		}
		show := auditTable(c.stdout, options.Session == "")
		if c.json {
			show = func(e *protocol.AuditEvent) error { return output.JSONLine(c.stdout, e) }
		}
		switch {
		case *follow:
			return printAll(c.FollowAudit(ctx, options), show)
		case options.Session == "":
			return usageErrorf("give a session's ID, or --follow for the events of all")
		case options.After != "":
			return usageErrorf("--after needs --follow")
		}
		page := client.AuditOptions{Kinds: options.Kinds, Limit: protocol.MaxAuditPageSize}
		return printAll(c.AuditTrail(ctx, options.Session, page), show)
	})
}

// auditTable returns what prints each event. Its columns have fixed widths, since it cannot know the rows to come.
func auditTable(to io.Writer, withSessions bool) func(*protocol.AuditEvent) error {
	row := func(at, session, kind, who, what string) string {
		if withSessions {
			at = fmt.Sprintf("%-19s  %-22s", at, output.Printable(session))
		}
		return fmt.Sprintf("%-19s  %-18s  %-12s  %s\n",
			at, output.Printable(kind), output.Printable(who), output.Printable(what))
	}
	heading := row("TIME", "SESSION", "KIND", "WHO", "WHAT")
	return func(e *protocol.AuditEvent) error {
		at := e.At.Local().Format(time.DateTime)
		line := row(at, e.Session, string(e.Kind), cmp.Or(e.Subject, "-"), cmp.Or(describeAuditEvent(e), "-"))
		_, err := io.WriteString(to, heading+line)
		heading = ""
		return err
	}
}

func describeAuditEvent(e *protocol.AuditEvent) string {
	parts := []string{
		e.Result, string(e.Code), string(e.State), string(e.Reason), e.Template, e.Process, e.Command,
		describeStatus(protocol.Process{Status: e.Status, ExitCode: e.ExitCode}),
		e.Op, e.Path, strings.Join(e.Paths, " "), e.Registry, e.Name, e.Version,
	}
	add := func(when bool, format string, args ...any) {
		if when {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(e.Address != "" && e.Port != 0, "%s", net.JoinHostPort(e.Address, strconv.Itoa(e.Port)))
	add(e.Address != "" && e.Port == 0, "%s", e.Address)
	add(e.Address == "" && e.Port != 0, "port %d", e.Port)
	add(e.Count != 0, "%d events", e.Count)
	add(e.Bytes != 0, "%s", size(e.Bytes))
	add(e.BytesSent != 0 || e.BytesReceived != 0, "%s sent, %s received", size(e.BytesSent), size(e.BytesReceived))
	add(e.Detail != "", "(%s)", e.Detail)
	add(e.Truncated, "[cut short]")
	add(e.ReportedByGuest, "[reported by the guest]")
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}
