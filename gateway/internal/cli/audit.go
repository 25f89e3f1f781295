package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit [ID]",
		Short: "Show what a session did, or follow the events of all",
		Long: `Show a session's audit trail, oldest first. It outlasts the session.

With --follow, go on to print events as they come: those of every session that
you own, if no ID is given. With --json, each event is one line.`,
		Example: `  berth audit ID
  berth audit ID --kind process,network.connection
  berth audit --follow
  berth audit --follow --after start --json >> audit.jsonl`,
		Args: cobra.MaximumNArgs(1),
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "print new events until interrupted")
	names := cmd.Flags().StringSlice("kind", nil, "only these kinds, each whole or the part before its dot")
	after := cmd.Flags().String("after", "", `follow from this cursor of an event, or from "start", in place of the trail`)
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, args []string) error {
		options := client.EventOptions{Session: cmp.Or(args...), After: TrimPasted(*after)}
		for _, name := range *names {
			options.Kinds = append(options.Kinds, protocol.AuditKind(name))
		}
		if !*follow && options.Session == "" {
			return usageErrorf("give a session's ID, or --follow for the events of all")
		} else if !*follow && options.After != "" {
			return usageErrorf("--after needs --follow")
		}
		return showAudit(cmd, r, options, *follow)
	})
}

func showAudit(cmd *cobra.Command, r *remote, options client.EventOptions, follow bool) (err error) {
	ctx := cmd.Context()
	// The stream is opened first, so that no event falls between it and the trail.
	var stream *client.EventStream
	if follow {
		if stream, err = r.Events(ctx, options); err != nil {
			return err
		}
	}
	out := &auditPrinter{to: cmd.OutOrStdout(), json: r.json, sessions: options.Session == ""}
	shown := map[string]bool{}
	if options.Session != "" && options.After == "" {
		trail, err := r.Audit(ctx, options.Session, client.AuditOptions{Kinds: options.Kinds, Limit: protocol.MaxAuditPageSize})
		if err != nil {
			return err
		}
		for _, event := range trail {
			shown[event.ID] = true
			if err := out.print(event); err != nil {
				return err
			}
		}
	}
	if !follow {
		return nil
	}
	for event, err := range stream.All(ctx) {
		if err == nil && !shown[event.ID] {
			err = out.print(*event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// auditPrinter has columns of fixed widths, since it cannot know the rows to come.
type auditPrinter struct {
	to             io.Writer
	json, sessions bool
	headed         bool
}

func (p *auditPrinter) print(e protocol.AuditEvent) error {
	if p.json {
		var indented, line bytes.Buffer
		if err := errors.Join(PrintJSON(&indented, e), json.Compact(&line, indented.Bytes())); err != nil {
			return err
		}
		_, err := fmt.Fprintln(p.to, line.String())
		return err
	}
	if !p.headed {
		p.headed = true
		if err := p.row("TIME", "SESSION", "KIND", "WHO", "WHAT"); err != nil {
			return err
		}
	}
	return p.row(e.At.Local().Format(time.DateTime), e.Session, string(e.Kind), cmp.Or(e.Subject, "-"), cmp.Or(describeAuditEvent(e), "-"))
}

func (p *auditPrinter) row(at, session, kind, who, what string) error {
	if p.sessions {
		at = fmt.Sprintf("%-19s  %-22s", at, Printable(session))
	}
	_, err := fmt.Fprintf(p.to, "%-19s  %-18s  %-12s  %s\n", at, Printable(kind), Printable(who), Printable(what))
	return err
}

func describeAuditEvent(e protocol.AuditEvent) string {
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
	size := func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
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
