package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// derivedRecipe changes its parent's files in each way that an overlay records differently.
const derivedRecipe = `from: tiny
env:
  PATH: /opt/more:$PATH
  GREETING: howdy
workdir: /home/app
steps:
  - mv /srv/old /srv/moved; rm -r /srv/doomed /srv/remade; mkdir /srv/remade; ` +
	`echo "$(id -u) $PWD $GREETING" >/srv/remade/new
  - ln /srv/remade/new /srv/link; echo 'app:x:42:43::/home/app:/sbin/nologin' >/etc/passwd; echo scrap >/tmp/scrap; ` +
	`sleep 1000 &
  - read -r line </etc/ssl/berth-authority.pem; echo "$line" >/srv/trusted
user: app
start:
  command: sleep 1; echo "hello$NOTE"; head -c 900000 /dev/zero >&2; echo $$ >started; exec sleep 100000
  ready: test -s started
`

// Each build costs a boot, so the subtests build on one another.
func TestTemplates(t *testing.T) {
	open, closed, tiny := startImageRegistry(t), startImageRegistry(t), tinyImage(t)
	reference := open.push(t, tiny)
	u := startUp(t, t.TempDir(), "BERTH_EGRESS_ALLOW_INTERNAL="+open.address)
	user := u.ClientFor(t, u.Token(t, "--sub", "someone", "--scope", "sessions"))
	operator := u.ClientFor(t, u.Token(t, "--tenant", "platform", "--scope", "admin", "--scope", "operator"))
	stranger := u.ClientFor(t, u.Token(t, "--tenant", "other"))
	build := func(c *client.Client, name string, recipe protocol.Recipe,
		options client.BuildOptions) (*protocol.Template, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 4*Patience)
		defer cancel()
		return c.BuildTemplate(ctx, name, recipe, options)
	}
	step := func(name string, test func(t *testing.T)) {
		if !t.Run(name, test) {
			t.FailNow()
		}
	}

	step("Refusals", func(t *testing.T) {
		pull, none := protocol.Recipe{Image: reference}, client.BuildOptions{}
		WantCode(t, Failure(build(user, "tiny", pull, none)), protocol.ErrForbidden, "admin")
		WantCode(t, user.DeleteTemplate(Bounded(t), "tiny", false), protocol.ErrForbidden, "admin")
		WantCode(t, Failure(build(u.Client, "tiny", pull, client.BuildOptions{Shared: true})), protocol.ErrForbidden,
			"operator")
		WantCode(t, Failure(build(u.Client, "default", pull, none)), protocol.ErrInvalidRequest, "built in")
		WantCode(t, Failure(build(u.Client, "tiny", protocol.Recipe{}, none)), protocol.ErrInvalidRequest, "one source")
		WantCode(t, Failure(build(u.Client, "tiny", protocol.Recipe{From: "absent"}, none)),
			protocol.ErrTemplateNotFound, "absent")
		WantCode(t, Failure(build(u.Client, "tiny", protocol.Recipe{},
			client.BuildOptions{Image: strings.NewReader("text")})), protocol.ErrInvalidArchive, "tar")
		WantCode(t, Failure(build(u.Client, "tiny", pull, none)), protocol.ErrBuildFailed, "401")
		WantCode(t, Failure(build(u.Client, "tiny", protocol.Recipe{User: "nemo"},
			client.BuildOptions{Image: dockerSave(t, tiny)})), protocol.ErrBuildFailed, "nemo")
		err := Failure(build(u.Client, "tiny", protocol.Recipe{Image: closed.address + "/tiny:1"}, none))
		if err == nil || !strings.Contains(err.Error(), "egress.allow_internal") || closed.requests.Load() > 0 {
			t.Errorf("a registry that the operator has not opened got %d requests: %v", closed.requests.Load(), err)
		}
	})

	step("ImageFromARegistryKeepsItsDefaults", func(t *testing.T) {
		built, err := build(operator, "tiny",
			protocol.Recipe{Image: reference}, client.BuildOptions{Shared: true, Credentials: registryLogin})
		Must(t, err)
		shown, err := user.Template(Bounded(t), "tiny", false)
		Must(t, err)
		text, err := json.Marshal(shown)
		Must(t, err)
		if built.Version != 1 || !shown.Shared || fmt.Sprint(shown.Packages) != "[{apt greet 1.0}]" ||
			strings.Contains(string(text), registryLogin.Password) {
			t.Errorf("the template is %s", text)
		}
		b := u.NewBox(t, protocol.CreateRequest{Template: "tiny"})
		const facts = `echo $(id -u):$(id -g) $PWD $PATH $(greet) /srv/*`
		const want = "1234:5678 /app /opt/tools:/bin hello /srv/doomed /srv/old /srv/remade"
		b.Want(t, facts, want)
		b.Prints(t, protocol.ProcessRequest{Command: facts, PTY: &protocol.Size{Cols: 200, Rows: 5}}, want)
		if b.Session(t, b.ID).Isolation == protocol.IsolationMicroVM {
			b.Want(t, "cat /proc/sys/kernel/osrelease", shown.Kernel)
		}
		response := b.Open(t, "PUT", "/files?path=note", strings.NewReader("uploaded"))
		var info protocol.FileInfo
		Must(t, json.NewDecoder(response.Body).Decode(&info))
		if info.Path != "/app/note" || info.UID != 1234 || info.GID != 5678 {
			t.Errorf("an upload became %+v", info)
		}
	})

	step("FailuresAndHangingUpLeaveNothing", func(t *testing.T) {
		var output string
		_, err := build(u.Client, "app",
			protocol.Recipe{From: "tiny", Steps: []string{"echo out; echo err >&2; exit 3", "true"}},
			client.BuildOptions{Progress: func(event protocol.BuildEvent) { output += event.Output }})
		if WantCode(t, err, protocol.ErrBuildFailed,
			"step 1 of 2: echo out; echo err >&2; exit 3: it ended with code 3"); len(output) != len("out\nerr\n") {
			t.Errorf("the step printed %q", output)
		}
		ctx, hangUp := context.WithCancel(Bounded(t))
		defer hangUp()
		_, err = u.Client.BuildTemplate(ctx, "app", protocol.Recipe{
			From: "tiny", Steps: []string{"echo begun; sleep 1000"},
		}, client.BuildOptions{Progress: func(event protocol.BuildEvent) {
			if event.Output != "" {
				hangUp()
			}
		}})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("hanging up gave %v", err)
		}
		Eventually(t, "the builds' sessions are gone", func() bool { return u.CLI(t, "ls", "--json") == "[]" })
		WantCode(t, Failure(u.Client.Template(Bounded(t), "app", false)), protocol.ErrTemplateNotFound, "app")
	})

	const started = `read -r pid <started; read -r name </proc/$pid/comm; echo $name`
	var first Box
	step("DerivedWithStepsAndAStartCommand", func(t *testing.T) {
		recipe := filepath.Join(t.TempDir(), "app.yaml")
		Must(t, os.WriteFile(recipe, []byte(derivedRecipe), 0o600))
		if built := u.CLI(t, "template", "build", "app", recipe); built != "app:1" {
			t.Fatalf("berth template build printed %q", built)
		}
		first = Box{Site: u.Site, ID: u.CLI(t, "create", "--template", "app")}
		first.Want(t,
			`echo $(id -u):$(id -g) $PWD $PATH $(greet) $SHELL; echo /srv/* /srv/*/* /tmp/*; `+
				`cat /srv/link /srv/moved/kept /srv/trusted; test /srv/link -ef /srv/remade/new && `+started,
			"42:43 /home/app /opt/more:/opt/tools:/bin howdy /bin/sh\n"+
				"/srv/link /srv/moved /srv/remade /srv/trusted /srv/moved/kept /srv/remade/new /tmp/*\n"+
				"0 /home/app howdy\nkept\n-----BEGIN CERTIFICATE-----\nsleep")
		image := "root.ext4"
		if u.Session(t, first.ID).Isolation == protocol.IsolationGVisor {
			image = "root.erofs"
		}
		root, err := os.ReadFile(filepath.Join(cachedSets(t, u.Data, "templates/record")[1], image))
		if Must(t, err); strings.Contains(string(root), "END CERTIFICATE") {
			t.Error("the template holds the certificate authority of the session that built it")
		}
		WantCode(t, Failure(stranger.CreateSession(Bounded(t), protocol.CreateRequest{Template: "app"})),
			protocol.ErrTemplateNotFound, "app")
	})

	step("TheStartCommandIsAService", func(t *testing.T) {
		const id = protocol.TemplateStartID
		b := u.NewBox(t, protocol.CreateRequest{Template: "app", Env: map[string]string{"NOTE": " again"}})
		b.AwaitOutput(t, id, "hello\n")
		u.CLI(t, "kill", b.ID, id, "--signal", "TERM")
		b.AwaitOutput(t, id, "hello\nhello again\n")
		u.CLI(t, "restart", b.ID)
		b.AwaitOutput(t, id, "hello\nhello again\nhello again\n")
	})

	step("RebuildMakesAVersion", func(t *testing.T) {
		if built := u.CLI(t, "template", "rebuild", "app"); built != "app:2" {
			t.Fatalf("berth template rebuild printed %q", built)
		}
		for template, version := range map[string]int{"app": 2, "app:1": 1} {
			session, err := user.CreateSession(Bounded(t), protocol.CreateRequest{Template: template})
			Must(t, err)
			if Must(t, user.DeleteSession(Bounded(t), session.ID)); session.Template != "app" ||
				session.TemplateVersion != version {
				t.Errorf("%s made a session of %s:%d", template, session.Template, session.TemplateVersion)
			}
		}
		listed := strings.Join(strings.Fields(u.CLI(t, "template", "ls")), " ")
		if !strings.Contains(listed, "ago 2 1 default built in - - tiny shared") {
			t.Errorf("berth template ls printed %q", listed)
		}
		if shown := strings.Join(strings.Fields(u.CLI(t, "template", "show", "app:1")), " "); !strings.Contains(shown,
			"Source tiny:1") || !strings.Contains(shown, "greet 1.0 apt") {
			t.Errorf("berth template show printed %q", shown)
		}
	})

	step("AnotherHostHasTheTemplatesAndCollectsOnlyWhatIsUnused", func(t *testing.T) {
		u.Pause(t, first.ID)
		u.CLI(t, "template", "rm", "app:1")
		WantCode(t, Failure(user.CreateSession(Bounded(t), protocol.CreateRequest{Template: "app:1"})),
			protocol.ErrTemplateNotFound, "latest is 2")
		u.Interrupt(t)
		// Hosts here share a cache, and the second must get all from the bucket.
		for _, folder := range append(cachedSets(t, u.Data, "templates/record"),
			cachedSets(t, u.Data, "sessions/"+first.ID+"/record")...) {
			Must(t, os.RemoveAll(folder))
		}
		data := t.TempDir()
		Must(t, os.Symlink(filepath.Join(u.Data, "keys"), filepath.Join(data, "keys")))
		second := startUp(t, data, "--bucket", filepath.Join(u.Data, "bucket"), "BERTH_COLLECTION_GRACE=1s")
		second.Await(t, "collected what nothing uses.* tenant=default")
		Box{Site: second.Site, ID: first.ID}.Want(t, started, "sleep")
		second.NewBox(t, protocol.CreateRequest{Template: "app"}).Want(t, started, "sleep")
	})
}
