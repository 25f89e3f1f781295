package e2e

import (
	"crypto/rand"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestAnE2BTemplateFromAnImageGetsItsUser(t *testing.T) {
	files := hostPrograms(t, "sh", "bash", "cat", "chmod", "chown", "id", "mkdir", "stat")
	files["/etc/passwd"] = "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/:/bin/sh\n"
	files["/root/unique"] = rand.Text() // so that no earlier run's steps are in the cache
	files["/bin/apt-get"] = "#!/bin/sh\necho \"$*\" >>/asked\n"
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: v1.Config{
		User: "node", WorkingDir: "/app",
	}})
	Must(t, err)
	img, err = mutate.AppendLayers(img, imageLayer(t, files))
	Must(t, err)
	registry := startImageRegistry(t)
	u := startUp(t, t.TempDir(), "BERTH_EGRESS_ALLOW_INTERNAL="+registry.address)
	key := u.Token(t, "--e2b")
	run := func(args ...string) E2BStep { return E2BStep{Type: "RUN", Args: args} }
	const odd = "\"' \\ `id` $(id) $ #\nRUN false\r\n\\"
	const keepVariable = `printf %s "$BOTH" >`
	steps := []E2BStep{
		{Type: "ENV", Args: []string{"ODD", odd}}, {Type: "ENV", Args: []string{"BOTH", "a $ODD"}},
		run(keepVariable + "/home/user/built"),
		run("echo \"$(id -un) in $PWD\"\necho 'a \"b\"' >mine"),
		run(`echo "$(id -u) in $PWD"; echo >/home/user/roots`, "root"),
		{Type: "USER", Args: []string{"ann"}}, run(`echo "$(id -un) in $PWD"`), {Type: "USER", Args: []string{"user"}},
	}
	start := map[string]any{
		"fromImage": registry.push(t, img), "steps": steps,
		"startCmd": keepVariable + "/home/user/given; echo $PWD >started",
		"readyCmd": `[ -f started -a "$ODD" ]`,
	}
	if refused := u.BuildAsE2B(t, key, `{"name": "app"}`, start); refused.Reason.Step != "base" {
		t.Errorf("with no credentials the build ended as %+v", refused)
	}

	start["fromImageRegistry"] = map[string]string{
		"type": "registry", "username": registryLogin.Username, "password": registryLogin.Password,
	}
	built := u.BuildAsE2B(t, key, `{"name": "app"}`, start)
	for _, line := range []string{"user in /home/user", "0 in /root", "ann in /home/ann"} {
		if built.Status != "ready" || !strings.Contains(built.Log, "\n"+line+"\n") {
			t.Fatalf("the build should have said %q, and ended as %+v", line, built)
		}
	}
	b := u.NewBox(t, protocol.CreateRequest{Template: "app"})
	for _, file := range []string{"/home/user/built", "/home/user/given"} {
		if got := b.Get(t, file); got != "a "+odd {
			t.Errorf("%s has the variable as %q", file, got)
		}
	}
	b.Want(t,
		"id -u; cat mine started /asked; stat -c %U roots; stat -c %a /etc/sudoers.d/user",
		"1001\na \"b\"\n/home/user\n-q update\n-q -y --no-install-recommends install sudo\nuser\n440")

	start["steps"] = append(steps, run("echo the cause; exit 3"))
	failed := u.BuildAsE2B(t, key, `{"name": "app"}`, start)
	if failed.Reason.Step != "9" || !strings.HasSuffix(failed.Reason.Message, "code 3") ||
		!strings.HasSuffix(failed.Log, "the cause") || !strings.Contains(failed.Log, "(cached)") {
		t.Errorf("a step that fails ended the build as %+v", failed)
	}
}

func TestAnE2BWatcherSeesIntoRootsFolders(t *testing.T) {
	u := sharedUp(t)
	var sandbox struct{ SandboxID, EnvdAccessToken string }
	u.Ask(t, "", "POST /v2/sandboxes", "", "X-API-Key", u.Token(t, "--e2b")).Into(t, http.StatusCreated, &sandbox)
	defer func() { Must(t, u.Client.DeleteSession(Bounded(t), "s_"+sandbox.SandboxID[2:22])) }()
	call := func(name, message string) string {
		headers := []string{"X-Access-Token", sandbox.EnvdAccessToken, "Content-Type", "application/json"}
		reply := u.Ask(t, "", "POST /filesystem.Filesystem/"+name, message, headers...)
		return string(reply.WantStatus(t, http.StatusOK).Body)
	}
	watcher := call("CreateWatcher", `{"path": "/root"}`)
	call("MakeDir", `{"path": "/root/made"}`)
	if events := call("GetWatcherEvents", watcher); !strings.Contains(events, `"name":"made"`) {
		t.Errorf("the watcher has %s", events)
	}
}

func TestAnE2BVolumeKeepsOwnersAndModes(t *testing.T) {
	u := sharedUp(t)
	key := u.Token(t, "--e2b")
	var volume struct{ Token string }
	u.Ask(t, "", "POST /volumes", `{"name": "owned"}`, "X-API-Key", key).Into(t, http.StatusCreated, &volume)
	const content = "/volumecontent/owned/"
	u.Ask(t, volume.Token, "PUT "+content+"file?path=/in/a&force=true&uid=5&gid=6", "a").
		WantStatus(t, http.StatusCreated)
	u.Ask(t, volume.Token, "PATCH "+content+"path?path=/in/a", `{"uid": 7, "mode": 384}`).WantStatus(t, http.StatusOK)
	u.NewBox(t, protocol.CreateRequest{Volumes: []protocol.Mount{{Name: "owned", Path: "/data", ReadOnly: true}}}).
		Want(t, "stat -c '%u:%g %a' /data/in /data/in/a", "5:6 755\n7:6 600")
	Must(t, u.Client.DeleteVolume(Bounded(t), "owned"))
}
