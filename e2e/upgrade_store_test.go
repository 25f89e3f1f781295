//go:build upgrade

package e2e

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	storedVariable = "variable-4f1c9a"
	storedFile     = "file-77be02"
	storedBrokered = "brokered-c81e72"
	storedRetired  = "retired-90aa13"
	// outsider is the subject of the outside issuer's tokens.
	outsider = "ann"
)

// estate is all that a release has stored, and what it said of that.
type estate struct {
	world *world
	// The ids of sessions. The host was stopped under atWork. The others are asleep, but for deleted.
	shell, holder, atWork, deleted, outsiders string
	// emulated is set unless the release had KVM.
	emulated bool
	// pids are those of the sleeping shell, and of its job.
	pids string
	// upload is the content of a file that no compression shortens.
	upload string
	// adminToken, attachToken and revokedToken are the release's.
	adminToken, attachToken, revokedToken string
	// answers has the release's last answer to each of some GETs.
	answers map[string][]byte
	// calls are the outsider's, each with an idempotency key.
	calls []keyedCall
	// cursor is where a reader of the tenant's events had got to: just before the event with the id nextEvent.
	cursor, nextEvent string
}

// keyedCall is a request that makes something, and the id or name of what it made.
type keyedCall struct{ route, body, made string }

func (c keyedCall) send(t *testing.T, s *Site) string {
	t.Helper()
	reply := s.Ask(t, s.Admin, c.route, c.body, "Content-Type", "application/json", "Idempotency-Key", "the same key")
	if reply.Status >= http.StatusMultipleChoices {
		t.Fatalf("%s answered %d %s", c.route, reply.Status, reply.Body)
	}
	var made struct{ ID, Name string }
	Must(t, json.Unmarshal(reply.Body, &made))
	return made.ID + made.Name
}

// storeEstate fills a release's server. The caller then stops that.
func storeEstate(t *testing.T, s *Site, w *world) *estate {
	e := &estate{world: w, adminToken: s.Admin}
	operator := holding(t, s, s.Token(t, "--scope", "operator"))
	operator.CLI(t, "tenant", "set", "default", "quotas.stored=50", "max_limits.processes=300",
		"defaults.job_timeout=7m")
	e.storeVolumes(t, s)
	e.storeShell(t, s)
	storeTemplate(t, s)
	e.storeForOutsider(t, signedInAs(t, s, firstIssuer, outsider))
	e.atWork = s.CLI(t, "create", "--idle-timeout", "0")
	s.OpenShell(t, e.atWork, "main").Run("STILL=working")
	e.noteAnswers(t, s)
	return e
}

// storeVolumes leaves one volume that a deleted session wrote, and one that a sleeping session holds.
func (e *estate) storeVolumes(t *testing.T, s *Site) {
	s.CLI(t, "volume", "create", "dataset", "--size", "16M")
	e.deleted = s.CLI(t, "create", "--volume", "dataset:/data")
	s.CLI(t, "exec", e.deleted, "--id", "fill", "-c", "--", "echo written once | tee /data/text")
	s.CLI(t, "rm", e.deleted)

	s.CLI(t, "volume", "create", "scratch", "--size", "16M")
	e.holder = s.CLI(t, "create", "--volume", "scratch:/scratch")
	s.CLI(t, "exec", e.holder, "-c", "--", "echo still held >/scratch/text")
	s.CLI(t, "pause", e.holder)
}

func (e *estate) storeShell(t *testing.T, s *Site) {
	session, err := s.Client.CreateSession(Bounded(t), protocol.CreateRequest{
		IdleTimeout: Duration(0),
		Env:         map[string]string{"PLAIN": "from the create"},
		Metadata:    map[string]string{"purpose": "upgrade"},
		Volumes:     []protocol.Mount{{Name: "dataset", Path: "/data", ReadOnly: true}},
		Secrets: secretsByName{
			"VARIABLE": {Value: storedVariable},
			"KEY":      {Value: storedFile, File: true},
			"API":      {Value: storedBrokered, Host: e.world.apiHost()},
			"RETIRED":  {Value: storedRetired},
		},
	})
	Must(t, err)
	e.shell = session.ID
	e.emulated = session.Accelerator == "emulated"
	b := Box{Site: s, ID: e.shell}

	for len(e.upload) < 300_000 {
		e.upload += rand.Text()
	}
	Must(t, Failure(s.Client.WriteFile(Bounded(t), e.shell, "upload", strings.NewReader(e.upload))))
	terminal := s.OpenShell(t, e.shell, "main")
	terminal.Run(
		`GREETING='héllo €'; mkdir -m 750 docs; echo first draft >docs/notes; ln -s docs/notes link; ` +
			`sleep 99999 & true`)
	e.pids = terminal.Run(`echo $$ $!`)
	Must(t, terminal.Socket.Close())
	b.Prints(t, protocol.ProcessRequest{ID: "report", Command: "echo the key is $VARIABLE"},
		"the key is "+starsFor(storedVariable))
	b.Prints(t, protocol.ProcessRequest{Shell: "kept", Command: "cd docs; MINE=mine"}, "")
	setSecret(t, b, "RETIRED", nil)

	s.CLI(t, "snapshot", "create", e.shell, "drafted")
	b.Want(t, "echo second draft >docs/notes", "")
	e.revokedToken = mintAttach(t, b)
	Must(t, s.Client.RevokeTokens(Bounded(t), e.shell))
	e.attachToken = mintAttach(t, b)
	s.CLI(t, "pause", e.shell)
}

func mintAttach(t *testing.T, b Box) string {
	minted, err := b.Client.MintToken(Bounded(t), b.ID,
		protocol.TokenRequest{Scope: protocol.ScopeAttach, TTL: protocol.Duration(2 * time.Hour)})
	Must(t, err)
	return minted.Token
}

func storeTemplate(t *testing.T, s *Site) {
	ctx, cancel := context.WithTimeout(t.Context(), 4*Patience)
	defer cancel()
	recipe := protocol.Recipe{
		Env:   map[string]string{"GREETING": "howdy"},
		Steps: []string{"echo built by a step >/srv/built"},
		Start: protocol.StartCommand{
			Command: "echo $$ >/tmp/started; exec sleep 100000", Ready: "test -s /tmp/started",
		},
	}
	Must(t,
		Failure(s.Client.BuildTemplate(ctx, "app", recipe, client.BuildOptions{Image: dockerSave(t, tinyImage(t))})))
}

func (e *estate) storeForOutsider(t *testing.T, ann *Site) {
	call := func(route, body string) string {
		c := keyedCall{route: route, body: body}
		c.made = c.send(t, ann)
		e.calls = append(e.calls, c)
		return c.made
	}
	e.outsiders = call("POST /v1/sessions",
		`{"template": "app", "env": {"WHOSE": "ann's"}, "secrets": {"TOKEN": "anns-token"}}`)
	Box{Site: ann, ID: e.outsiders}.Want(t, "echo $WHOSE file >/tmp/note", "")
	ann.Pause(t, e.outsiders)
	call("POST /v1/sessions/"+e.outsiders+"/fork", `{"paused": true}`)
	call("POST /v1/sessions/"+e.outsiders+"/snapshots", `{"name": "anns"}`)
	call("POST /v1/volumes", `{"name": "anns", "size_mib": 16}`)
}

func (e *estate) noteAnswers(t *testing.T, s *Site) {
	paths := []string{"/v1/snapshots", "/v1/volumes", "/v1/templates/app", "/v1/tenants/default"}
	for _, id := range []string{e.shell, e.holder, e.deleted, e.outsiders} {
		for _, rest := range []string{"", "/processes", "/audit", "/usage"} {
			paths = append(paths, "/v1/sessions/"+id+rest)
		}
	}
	e.answers = map[string][]byte{}
	for _, path := range paths {
		e.answers[path] = s.Ask(t, s.Admin, "GET "+path, "").WantStatus(t, http.StatusOK).Body
	}
	events := firstEvents(t, s, protocol.EventsStart, 3)
	e.cursor, e.nextEvent = events[1].Cursor, events[2].ID
}

// firstEvents reads the tenant's stream after a cursor.
func firstEvents(t *testing.T, s *Site, after string, count int) []protocol.AuditEvent {
	t.Helper()
	stream, err := s.Client.Events(Bounded(t), client.EventOptions{After: after})
	Must(t, err)
	var events []protocol.AuditEvent
	for event, err := range stream.All(Bounded(t)) {
		Must(t, err)
		events = append(events, *event)
		if len(events) == count {
			break
		}
	}
	return events
}
