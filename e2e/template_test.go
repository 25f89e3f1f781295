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
  - mv /srv/old /srv/moved; rm -r /srv/doomed /srv/remade; mkdir /srv/remade; echo "$(id -u) $PWD $GREETING" >/srv/remade/new
  - ln /srv/remade/new /srv/link; echo 'app:x:42:43::/home/app:/sbin/nologin' >/etc/passwd; echo scrap >/tmp/scrap; sleep 1000 &
  - read -r line </etc/ssl/berth-authority.pem; echo "$line" >/srv/trusted
user: app
start:
  command: sleep 1; echo $$ >started; exec sleep 100000
  ready: test -s started
`

// Each build costs a boot, so the subtests build on one another.
func TestTemplates(t *testing.T) {
	open, closed, tiny := startImageRegistry(t), startImageRegistry(t), tinyImage(t)
	reference := open.push(t, tiny)
	u := startUp(t, t.TempDir(), "BERTH_EGRESS_ALLOW_INTERNAL="+open.address)
	user := u.clientFor(t, u.token(t, "--sub", "someone", "--scope", "sessions"))
	operator := u.clientFor(t, u.token(t, "--tenant", "platform", "--scope", "admin", "--scope", "operator"))
	stranger := u.clientFor(t, u.token(t, "--tenant", "other"))
	build := func(c *client.Client, name string, recipe protocol.Recipe, options client.BuildOptions) (*protocol.Template, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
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
		wantCode(t, failure(build(user, "tiny", pull, none)), protocol.ErrForbidden, "admin")
		wantCode(t, user.DeleteTemplate(bounded(t), "tiny", false), protocol.ErrForbidden, "admin")
		wantCode(t, failure(build(u.client, "tiny", pull, client.BuildOptions{Shared: true})), protocol.ErrForbidden, "operator")
		wantCode(t, failure(build(u.client, "default", pull, none)), protocol.ErrInvalidRequest, "built in")
		wantCode(t, failure(build(u.client, "tiny", protocol.Recipe{}, none)), protocol.ErrInvalidRequest, "one source")
		wantCode(t, failure(build(u.client, "tiny", protocol.Recipe{From: "absent"}, none)), protocol.ErrTemplateNotFound, "absent")
		wantCode(t, failure(build(u.client, "tiny", protocol.Recipe{}, client.BuildOptions{Image: strings.NewReader("text")})), protocol.ErrInvalidArchive, "tar")
		wantCode(t, failure(build(u.client, "tiny", pull, none)), protocol.ErrBuildFailed, "401")
		wantCode(t, failure(build(u.client, "tiny", protocol.Recipe{User: "nemo"}, client.BuildOptions{Image: dockerSave(t, tiny)})), protocol.ErrBuildFailed, "nemo")
		err := failure(build(u.client, "tiny", protocol.Recipe{Image: closed.address + "/tiny:1"}, none))
		if err == nil || !strings.Contains(err.Error(), "egress.allow_internal") || closed.requests.Load() > 0 {
			t.Errorf("a registry that the operator has not opened got %d requests: %v", closed.requests.Load(), err)
		}
	})

	step("ImageFromARegistryKeepsItsDefaults", func(t *testing.T) {
		built, err := build(operator, "tiny", protocol.Recipe{Image: reference}, client.BuildOptions{Shared: true, Credentials: registryLogin})
		must(t, err)
		shown, err := user.Template(bounded(t), "tiny", false)
		must(t, err)
		text, err := json.Marshal(shown)
		must(t, err)
		if built.Version != 1 || !shown.Shared || fmt.Sprint(shown.Packages) != "[{apt greet 1.0}]" || strings.Contains(string(text), registryLogin.Password) {
			t.Errorf("the template is %s", text)
		}
		b := u.newBox(t, protocol.CreateRequest{Template: "tiny"})
		const facts = `echo $(id -u):$(id -g) $PWD $PATH $(greet) /srv/*`
		const want = "1234:5678 /app /opt/tools:/bin hello /srv/doomed /srv/old /srv/remade"
		b.want(t, facts, want)
		b.prints(t, protocol.ProcessRequest{Command: facts, PTY: &protocol.Size{Cols: 200, Rows: 5}}, want)
		b.want(t, "cat /proc/sys/kernel/osrelease", shown.Kernel)
		response := b.open(t, "PUT", "/files?path=note", strings.NewReader("uploaded"))
		var info protocol.FileInfo
		must(t, json.NewDecoder(response.Body).Decode(&info))
		if info.Path != "/app/note" || info.UID != 1234 || info.GID != 5678 {
			t.Errorf("an upload became %+v", info)
		}
	})

	step("FailuresAndHangingUpLeaveNothing", func(t *testing.T) {
		var output string
		_, err := build(u.client, "app", protocol.Recipe{From: "tiny", Steps: []string{"echo out; echo err >&2; exit 3", "true"}},
			client.BuildOptions{Progress: func(event protocol.BuildEvent) { output += event.Output }})
		if wantCode(t, err, protocol.ErrBuildFailed, "step 1 of 2: echo out; echo err >&2; exit 3: it ended with code 3"); len(output) != len("out\nerr\n") {
			t.Errorf("the step printed %q", output)
		}
		ctx, hangUp := context.WithCancel(bounded(t))
		defer hangUp()
		_, err = u.client.BuildTemplate(ctx, "app", protocol.Recipe{From: "tiny", Steps: []string{"echo begun; sleep 1000"}}, client.BuildOptions{Progress: func(event protocol.BuildEvent) {
			if event.Output != "" {
				hangUp()
			}
		}})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("hanging up gave %v", err)
		}
		eventually(t, "the builds' sessions are gone", func() bool { return u.cli(t, "ls", "--json") == "[]" })
		wantCode(t, failure(u.client.Template(bounded(t), "app", false)), protocol.ErrTemplateNotFound, "app")
	})

	const started = `read -r pid <started; read -r name </proc/$pid/comm; echo $name`
	var first box
	step("DerivedWithStepsAndAStartCommand", func(t *testing.T) {
		recipe := filepath.Join(t.TempDir(), "app.yaml")
		must(t, os.WriteFile(recipe, []byte(derivedRecipe), 0o600))
		if built := u.cli(t, "template", "build", "app", recipe); built != "app:1" {
			t.Fatalf("berth template build printed %q", built)
		}
		first = box{u.site, u.cli(t, "create", "--template", "app")}
		first.want(t, `echo $(id -u):$(id -g) $PWD $PATH $(greet) $SHELL; echo /srv/* /srv/*/* /tmp/*; cat /srv/link /srv/moved/kept /srv/trusted; test /srv/link -ef /srv/remade/new && `+started,
			"42:43 /home/app /opt/more:/opt/tools:/bin howdy /bin/sh\n/srv/link /srv/moved /srv/remade /srv/trusted /srv/moved/kept /srv/remade/new /tmp/start.log\n"+
				"0 /home/app howdy\nkept\n-----BEGIN CERTIFICATE-----\nsleep")
		root, err := os.ReadFile(filepath.Join(cachedSets(t, u.data, "templates/record")[1], "root.ext4"))
		if must(t, err); strings.Contains(string(root), "END CERTIFICATE") {
			t.Error("the template holds the certificate authority of the session that built it")
		}
		wantCode(t, failure(stranger.CreateSession(bounded(t), protocol.CreateRequest{Template: "app"})), protocol.ErrTemplateNotFound, "app")
	})

	step("RebuildMakesAVersion", func(t *testing.T) {
		if built := u.cli(t, "template", "rebuild", "app"); built != "app:2" {
			t.Fatalf("berth template rebuild printed %q", built)
		}
		for template, version := range map[string]int{"app": 2, "app:1": 1} {
			session, err := user.CreateSession(bounded(t), protocol.CreateRequest{Template: template})
			must(t, err)
			if must(t, user.DeleteSession(bounded(t), session.ID)); session.Template != "app" || session.TemplateVersion != version {
				t.Errorf("%s made a session of %s:%d", template, session.Template, session.TemplateVersion)
			}
		}
		if listed := strings.Join(strings.Fields(u.cli(t, "template", "ls")), " "); !strings.Contains(listed, "ago 2 1 default built in - - tiny shared") {
			t.Errorf("berth template ls printed %q", listed)
		}
		if shown := strings.Join(strings.Fields(u.cli(t, "template", "show", "app:1")), " "); !strings.Contains(shown, "Source tiny:1") || !strings.Contains(shown, "greet 1.0 apt") {
			t.Errorf("berth template show printed %q", shown)
		}
	})

	step("AnotherHostHasTheTemplatesAndCollectsOnlyWhatIsUnused", func(t *testing.T) {
		u.pause(t, first.id)
		u.cli(t, "template", "rm", "app:1")
		wantCode(t, failure(user.CreateSession(bounded(t), protocol.CreateRequest{Template: "app:1"})), protocol.ErrTemplateNotFound, "latest is 2")
		u.interrupt(t)
		// Hosts here share a cache, and the second must get all from the bucket.
		for _, folder := range append(cachedSets(t, u.data, "templates/record"), cachedSets(t, u.data, "sessions/"+first.id+"/record")...) {
			must(t, os.RemoveAll(folder))
		}
		data := t.TempDir()
		must(t, os.Symlink(filepath.Join(u.data, "keys"), filepath.Join(data, "keys")))
		second := startUp(t, data, "--bucket", filepath.Join(u.data, "bucket"), "BERTH_COLLECTION_GRACE=1s")
		second.await(t, "collected what nothing uses.* tenant=default")
		box{second.site, first.id}.want(t, started, "sleep")
		second.newBox(t, protocol.CreateRequest{Template: "app"}).want(t, started, "sleep")
	})
}
