//go:build upgrade

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

type estateCheck struct {
	name  string
	check func(*testing.T, *Site)
}

func runChecks(t *testing.T, s *Site, checks ...estateCheck) {
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.check(t, s) })
	}
}

// checkAll is for the first server after the upgrade. It leaves every session asleep.
func (e *estate) checkAll(t *testing.T, s *Site) {
	runChecks(t, s,
		estateCheck{"AnswersAreTheSame", e.checkAnswers},
		estateCheck{"ASessionAtWorkWakesUnasked", e.checkAtWork},
		estateCheck{"Tokens", e.checkTokens},
		estateCheck{"AuditTrail", e.checkAudit},
		estateCheck{"TheOutsiderKeepsAccess", e.checkOutsider},
	)
	e.checkContents(t, s)
	runChecks(t, s,
		estateCheck{"Rollback", e.checkRollback},
		estateCheck{"TenantSettingsApply", checkTenantSettings},
		estateCheck{"AHeldVolumeIsHandedOverToGVisor", e.checkHeldVolume},
	)
}

// checkContents reads what lies in packs. It may be repeated.
func (e *estate) checkContents(t *testing.T, s *Site) {
	runChecks(t, s,
		estateCheck{"Output", e.checkOutput},
		estateCheck{"Shell", e.checkShell},
		estateCheck{"Files", e.checkFiles},
		estateCheck{"Secrets", e.checkSecrets},
		estateCheck{"ShellAfterAnotherPause", e.checkShellAfterPause},
		estateCheck{"TemplateOnGVisor", checkTemplateOnGVisor},
	)
}

// checkCopies makes new sessions on the runtime that the release used.
func (e *estate) checkCopies(t *testing.T, s *Site) {
	runChecks(t, s,
		estateCheck{"Snapshot", e.checkSnapshot},
		estateCheck{"Fork", e.checkFork},
		estateCheck{"Rescue", e.checkRescue},
		estateCheck{"ServiceAndResize", e.checkServiceAndResize},
		estateCheck{"CellsAskForARestart", e.checkCells},
		estateCheck{"TemplateOnAMicroVM", checkTemplateOnMicroVM},
	)
}

// checkConsent is for a vmhost with the default settings, which emulates no new session.
func (e *estate) checkConsent(t *testing.T, s *Site) {
	if !e.emulated {
		e.checkFork(t, s)
		return
	}
	const fix = "accelerator: emulated"
	WantCode(t, Failure(s.Client.Fork(Bounded(t), e.shell, protocol.ForkRequest{})),
		protocol.ErrIsolationUnavailable, fix)
	WantCode(t, Failure(s.Client.CreateSession(Bounded(t), protocol.CreateRequest{Snapshot: "drafted"})),
		protocol.ErrIsolationUnavailable, fix)
}

func (e *estate) checkAnswers(t *testing.T, s *Site) {
	for path, body := range e.answers {
		var then, now any
		Must(t, json.Unmarshal(body, &then))
		Must(t, json.Unmarshal(s.Ask(t, s.Admin, "GET "+path, "").WantStatus(t, http.StatusOK).Body, &now))
		for _, loss := range losses(path, then, now) {
			t.Error(loss)
		}
	}
}

// losses says where a decoded answer lacks what an earlier one had.
// Objects may have gained fields, and lists may have grown.
func losses(where string, then, now any) []string {
	var found []string
	switch then := then.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range then {
			found = append(found, losses(where+"."+name, value, fields[name])...)
		}
	case []any:
		items, _ := now.([]any)
		if len(items) < len(then) {
			return []string{fmt.Sprintf("%s had %d items, and has %d", where, len(then), len(items))}
		}
		for i, item := range then {
			found = append(found, losses(fmt.Sprintf("%s[%d]", where, i), item, items[i])...)
		}
	default:
		if then != now {
			return []string{fmt.Sprintf("%s was %v, and is %v", where, then, now)}
		}
	}
	return found
}

func (e *estate) checkAtWork(t *testing.T, s *Site) {
	s.AwaitState(t, e.atWork, protocol.StateRunning)
	s.OpenShell(t, e.atWork, "main").Want("echo $STILL", "working")
	s.Pause(t, e.atWork)
}

func (e *estate) checkTokens(t *testing.T, s *Site) {
	route := "GET /v1/sessions/" + e.shell
	s.Ask(t, e.adminToken, route, "").WantStatus(t, http.StatusOK)
	s.Ask(t, e.attachToken, route, "").WantStatus(t, http.StatusOK)
	s.Ask(t, e.revokedToken, route, "").WantProblem(t, protocol.ErrTokenRevoked)
}

func (e *estate) checkAudit(t *testing.T, s *Site) {
	trail := s.CLI(t, "audit", e.shell)
	for _, want := range []string{"session.created", "echo the key is $VARIABLE", "drafted", "upload"} {
		if !strings.Contains(trail, want) {
			t.Errorf("the trail lacks %q:\n%s", want, trail)
		}
	}
	if next := firstEvents(t, s, e.cursor, 1)[0]; next.ID != e.nextEvent {
		t.Errorf("after the release's cursor comes %+v, want the event %s", next, e.nextEvent)
	}
}

// checkOutsider is for a gateway that has just the one outside issuer.
func (e *estate) checkOutsider(t *testing.T, s *Site) {
	ann := signedInAs(t, s, firstIssuer, outsider)
	e.wantOwner(t, ann)
	e.wantStranger(t, signedInAs(t, s, firstIssuer, "bob"))
	Box{Site: ann, ID: e.outsiders}.Want(t, "cat /tmp/note; echo $TOKEN", "ann's file\n"+starsFor("anns-token"))
	ann.Pause(t, e.outsiders)
	// Today's build has now written the record.
	e.wantOwner(t, ann)
}

// outsidersThings returns what s lists and reads of all that the outsider stored.
func (e *estate) outsidersThings(t *testing.T, s *Site) []string {
	t.Helper()
	var seen []string
	for route, mark := range map[string]string{
		"/v1/sessions":                           e.outsiders,
		"/v1/sessions/" + e.outsiders:            `"subject":"ann"`,
		"/v1/sessions/" + e.outsiders + "/audit": "session.created",
		"/v1/snapshots":                          `"anns"`,
		"/v1/snapshots/anns":                     `"subject":"ann"`,
		"/v1/volumes":                            `"anns"`,
		"/v1/volumes/anns":                       `"subject":"ann"`,
	} {
		reply := s.Ask(t, s.Admin, "GET "+route, "")
		if reply.Status != http.StatusOK && reply.Status != http.StatusNotFound {
			t.Errorf("%s answered %d %s", route, reply.Status, reply.Body)
		}
		if reply.Status == http.StatusOK && strings.Contains(string(reply.Body), mark) {
			seen = append(seen, route)
		}
	}
	slices.Sort(seen)
	return seen
}

func (e *estate) wantOwner(t *testing.T, s *Site) {
	t.Helper()
	if seen := e.outsidersThings(t, s); len(seen) != 7 {
		t.Fatalf("the owner finds their own only at %q", seen)
	}
	if first := firstEvents(t, s, protocol.EventsStart, 1)[0]; first.Session != e.outsiders {
		t.Errorf("the owner's events start with %+v", first)
	}
	for _, c := range e.calls {
		if made := c.send(t, s); made != c.made {
			t.Errorf("%s with its old idempotency key made %s, and not %s", c.route, made, c.made)
		}
	}
}

func (e *estate) wantStranger(t *testing.T, s *Site) {
	t.Helper()
	if seen := e.outsidersThings(t, s); len(seen) > 0 {
		t.Errorf("a stranger finds the outsider's at %q", seen)
	}
	WantCode(t, Failure(s.Client.CreateSession(Bounded(t), protocol.CreateRequest{Snapshot: "anns"})),
		protocol.ErrSnapshotNotFound, "anns")
	WantCode(t, Failure(s.Client.CreateSession(Bounded(t),
		mountingVolumes(protocol.Mount{Name: "anns", Path: "/data"}))), protocol.ErrVolumeNotFound, "anns")
	made := e.calls[0].send(t, s)
	if made == e.outsiders {
		t.Fatal("the outsider's idempotency key gave a stranger the outsider's session")
	}
	s.Pause(t, made)
	if first := firstEvents(t, s, protocol.EventsStart, 1)[0]; first.Session != made {
		t.Errorf("a stranger's events start with %+v", first)
	}
}

func (e *estate) checkOutput(t *testing.T, s *Site) {
	for _, c := range []struct{ id, process, want string }{
		{e.shell, "report", "the key is " + starsFor(storedVariable) + "\n"},
		{e.shell, "main", e.pids + "\r\n"},
		{e.deleted, "fill", "written once\n"},
	} {
		got := (Box{Site: s, ID: c.id}).Output(t, c.process, client.OutputOptions{})
		if !strings.Contains(got, c.want) {
			t.Errorf("the output of %s is %q, which lacks %q", c.process, got, c.want)
		}
	}
}

// wantShell finds the release's shell, with its variable and its job, in a session or a copy of it.
func (e *estate) wantShell(t *testing.T, b Box) *Shell {
	t.Helper()
	terminal := b.OpenShell(t, b.ID, "main")
	// A new terminal's marks would repeat those that the output has already.
	terminal.Commands = len(b.Output(t, "main", client.OutputOptions{}))
	terminal.Want(`echo "$GREETING $$ $(jobs -rp)"`, "héllo € "+e.pids)
	return terminal
}

func (e *estate) checkShell(t *testing.T, s *Site) {
	if state := s.Session(t, e.shell).State; state != protocol.StatePaused {
		t.Fatalf("before anyone typed, the session is %s", state)
	}
	b := Box{Site: s, ID: e.shell}
	e.wantShell(t, b)
	b.Prints(t, protocol.ProcessRequest{Shell: "kept", Command: "echo $MINE $PWD $PLAIN"},
		"mine /workspace/docs from the create")
}

func (e *estate) wantFiles(t *testing.T, b Box, draft string) {
	t.Helper()
	b.Prints(t, protocol.ProcessRequest{User: "root", Command: "sync; echo 3 >/proc/sys/vm/drop_caches"}, "")
	b.Want(t, "cat link /data/text; stat -c '%a %U' docs", draft+" draft\nwritten once\n750 user")
	file, err := b.Client.ReadFile(Bounded(t), b.ID, "upload")
	if got := ReadWhole(t, file, err); got != e.upload {
		t.Errorf("the upload of %d bytes has changed, and has %d", len(e.upload), len(got))
	}
}

func (e *estate) checkFiles(t *testing.T, s *Site) {
	e.wantFiles(t, Box{Site: s, ID: e.shell}, "second")
}

func (e *estate) checkSecrets(t *testing.T, s *Site) {
	b := Box{Site: s, ID: e.shell}
	// Capitals get past the mask, and so show what the guest has.
	b.Want(t, `key=$(<$KEY_FILE); echo ${VARIABLE^^} ${key^^} ${RETIRED-unset}`,
		strings.ToUpper(storedVariable+" "+storedFile)+" unset")
	b.Want(t, `echo $VARIABLE $(<$KEY_FILE)`, starsFor(storedVariable)+" "+starsFor(storedFile))
	e.wantShell(t, b).Want("echo $RETIRED", starsFor(storedRetired))
	path := "/" + rand.Text()
	b.Want(t, "curl -sS https://"+e.world.apiHost()+path, "api.berth.test Bearer "+starsFor(storedBrokered))
	e.world.api.wantRequests(t, "api.berth.test "+path+" Bearer "+storedBrokered)
}

func (e *estate) checkShellAfterPause(t *testing.T, s *Site) {
	b, mark := Box{Site: s, ID: e.shell}, rand.Text()
	terminal := e.wantShell(t, b)
	terminal.Run("LATER=" + mark)
	s.Pause(t, e.shell)
	terminal.Want("echo $LATER $$ $!", mark+" "+e.pids)
	s.Pause(t, e.shell)
}

// wantCopy checks a fork, or a session from the snapshot.
// It was given no secret, though its shell has some in its memory.
func (e *estate) wantCopy(t *testing.T, b Box, draft string) {
	t.Helper()
	terminal := e.wantShell(t, b)
	e.wantFiles(t, b, draft)
	b.Want(t, "echo $PLAIN ${VARIABLE-unset} ${KEY_FILE-unset} ${API-unset}", "from the create unset unset unset")
	terminal.Want("echo ${VARIABLE^^}", strings.ToUpper(storedVariable))
	terminal.Want("echo $VARIABLE $RETIRED", starsFor(storedVariable)+" "+starsFor(storedRetired))
	b.Want(t, "echo "+storedFile, starsFor(storedFile))
}

func (e *estate) checkSnapshot(t *testing.T, s *Site) {
	e.wantCopy(t, s.NewBox(t, protocol.CreateRequest{Snapshot: "drafted"}), "first")
}

func (e *estate) checkFork(t *testing.T, s *Site) {
	fork, err := s.Client.Fork(Bounded(t), e.shell, protocol.ForkRequest{})
	Must(t, err)
	e.wantCopy(t, adopt(t, Box{Site: s, ID: e.shell}, *fork), "second")
}

// checkRescue boots the release's image and disk under today's agent.
func (e *estate) checkRescue(t *testing.T, s *Site) {
	e.wantFiles(t, s.NewBox(t, protocol.CreateRequest{Snapshot: "drafted", Rescue: true}), "first")
}

// checkServiceAndResize has the release's agent run a service and take a limit, and then grows the release's disk.
func (e *estate) checkServiceAndResize(t *testing.T, s *Site) {
	b := s.NewBox(t, protocol.CreateRequest{Snapshot: "drafted"})
	b.Begin(t, Job{ID: "web", Command: "echo $$ >pid; " + countedService, Restart: protocol.RestartAlways})
	b.AwaitOutput(t, "web", "run 1\n")
	s.CLI(t, "update", b.ID, "--processes", "99")
	b.Want(t, "cat /sys/fs/cgroup/berth/pids.max; kill -9 $(cat pid)", "99")
	b.AwaitOutput(t, "web", "run 1\nrun 2\n")

	size := s.Session(t, b.ID).Limits
	s.CLI(t, "update", b.ID, "--disk", "20480", "--restart")
	wantSize(t, b, size.VCPUs, size.MemoryMiB, 20480)
	e.wantFiles(t, b, "first")
	b.AwaitOutput(t, "web", "run 2\nrun 3\n")
}

// checkCells uses bash, since the release's image has no Jupyter kernel.
func (e *estate) checkCells(t *testing.T, s *Site) {
	b := s.NewBox(t, protocol.CreateRequest{Snapshot: "drafted"})
	cell := Code{Language: protocol.Bash, Code: "cat link"}
	WantCode(t, Failure(b.TryCell(t, cell)), protocol.ErrRestartRequired, "restart")
	s.CLI(t, "restart", b.ID)
	b.Shows(t, cell, "first draft")
	WantCode(t, Failure(b.TryCell(t, Code{Code: "1"})), protocol.ErrLanguageUnavailable, "pip install ipykernel")
}

func (e *estate) checkRollback(t *testing.T, s *Site) {
	ann := Box{Site: signedInAs(t, s, firstIssuer, outsider), ID: e.outsiders}
	ann.Want(t, "rm /tmp/note", "")
	Must(t, Failure(ann.Client.Rollback(Bounded(t), e.outsiders, "anns")))
	ann.Want(t, "cat /tmp/note", "ann's file")
	ann.Pause(t, e.outsiders)
}

const (
	templateFacts = `greet; cat /srv/built; read -r pid </tmp/started; cat /proc/$pid/comm`
	templateShows = "howdy\nbuilt by a step\nsleep"
)

func checkTemplateOnGVisor(t *testing.T, s *Site) {
	s.NewBox(t, protocol.CreateRequest{Template: "app", Isolation: protocol.IsolationGVisor}).Want(t,
		templateFacts, templateShows)
}

// checkTemplateOnMicroVM boots the release's own image.
func checkTemplateOnMicroVM(t *testing.T, s *Site) {
	s.NewBox(t, protocol.CreateRequest{Template: "app", Isolation: protocol.IsolationMicroVM}).Want(t,
		templateFacts, templateShows)
}

func checkTenantSettings(t *testing.T, s *Site) {
	tooMany := protocol.CreateRequest{Limits: protocol.Limits{Processes: 301}}
	WantCode(t, Failure(s.Client.CreateSession(Bounded(t), tooMany)), protocol.ErrLimitExceeded, "300")
	if got := s.Session(t, s.Create(t, protocol.CreateRequest{})).JobTimeout.Std().String(); got != "7m0s" {
		t.Errorf("a new session has the job timeout %s", got)
	}
}

func (e *estate) checkHeldVolume(t *testing.T, s *Site) {
	both := mountingVolumes(protocol.Mount{Name: "scratch", Path: "/scratch"},
		protocol.Mount{Name: "dataset", Path: "/data"})
	both.Isolation = protocol.IsolationGVisor
	WantCode(t, Failure(s.Client.CreateSession(Bounded(t), both)), protocol.ErrVolumeInUse, e.holder)
	Box{Site: s, ID: e.holder}.Want(t, "echo and handed over >>/scratch/text", "")
	s.CLI(t, "rm", e.holder)
	s.NewBox(t, both).Want(t, "cat /scratch/text /data/text", "still held\nand handed over\nwritten once")
}
