package e2e

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/klauspost/compress/zstd"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// toolsImage has the programs that the Dockerfiles here run. No cache knows it from an earlier run.
func toolsImage(t testing.TB) v1.Image {
	files := hostPrograms(t, "sh", "cat", "chmod", "id", "ln", "mkdir", "mv", "rm", "sleep", "stat")
	maps.Copy(files, map[string]string{
		"/etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:42:43::/home/app:/bin/sh\n", "/etc/group": "app:x:43:\n",
		"/srv/old/kept": "kept\n", "/srv/remade/old": "", "/srv/doomed": "", "/etc/nonce": rand.Text(),
	})
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64"})
	Must(t, err)
	img, err = mutate.AppendLayers(img, imageLayer(t, files))
	Must(t, err)
	return img
}

func writeFolder(t testing.TB, folder string, files map[string]string) string {
	for name, content := range files {
		Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o644))
	}
	return folder
}

// everyStepDockerfile changes files between steps in each way that a guest records differently.
const everyStepDockerfile = `ARG BASE
FROM $BASE AS base
ARG TARGETARCH WORD=default
SHELL ["/bin/sh", "-ec"]
WORKDIR /srv
RUN rm -r remade doomed; mkdir remade short swapped; echo 1 >remade/first; echo 1 >remade/second; \
    echo 1 >short/lived; echo 1 >swapped/kept; echo 1 >edited; echo "$TARGETARCH $WORD" >/tmp/between; sleep 1000 & \
    echo $! >/tmp/pid
COPY --chown=app --chmod=750 . copied/
RUN test ! -e /proc/$(cat /tmp/pid); rm -r remade/first short swapped copied/gone; ln -s old swapped; \
    echo 2 >edited; ln edited linked; mv /tmp/between .; test -s /etc/ssl/berth-authority.pem

FROM base AS compiler
RUN --mount=type=cache,target=/var/cache/tool --mount=type=tmpfs,target=/scratch \
    echo cached >/var/cache/tool/entry; echo scrap >/scratch/scrap
RUN --mount=type=cache,target=/var/cache/tool --mount=source=src,target=/src <<EOF
#!/bin/sh -e
if echo changed 2>/dev/null >/src/main; then exit 1; fi
cat /var/cache/tool/entry /src/main >/built
EOF

FROM base
COPY --from=compiler /built built
COPY <<EOF /srv/heredoc
"$WORD"
EOF
USER app
WORKDIR /home/app
ENV PATH=/opt/bin:$PATH WHERE=$WORD
ARG TOKEN=
RUN --mount=type=secret,id=token,uid=42 --mount=type=secret,id=token,target=/home/app/.config/token,mode=0444 \
    --mount=type=secret,id=token,env=TOKEN \
    test "$(cat /run/secrets/token .config/token)" = "$TOKEN$TOKEN"; echo "token is $TOKEN"; echo ${#TOKEN} >length
RUN test -z "$TOKEN"; test ! -e /run/secrets/token; id -u >uid
EXPOSE 80
CMD ["serve"]
`

func TestDockerfileWithEveryKindOfStep(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		registry := startImageRegistry(t)
		reference := registry.push(t, toolsImage(t))
		u := startUp(t, t.TempDir(), "BERTH_EGRESS_ALLOW_INTERNAL="+registry.address)
		folder := writeFolder(t, t.TempDir(), map[string]string{
			"Dockerfile": everyStepDockerfile, ".dockerignore": "*ocker*\n**/*.log\n",
			"src/main": "main\n", "src/debug.log": "", "gone": "",
		})
		secret := rand.Text()
		built, output, err := buildWithOutput(t, u.Client, "app",
			protocol.Recipe{BuildArgs: map[string]string{"BASE": reference, "WORD": "given"}},
			client.BuildOptions{
				Folder: folder, Credentials: registryLogin, Secrets: protocol.BuildSecrets{"token": secret},
			})
		if err != nil {
			t.Fatalf("%v, after:\n%s", err, output)
		}
		described, err := json.Marshal(built)
		Must(t, err)
		if !strings.Contains(output, "token is ") || !strings.Contains(output, "CMD is not run") ||
			strings.Contains(output+string(described)+u.Log.String(), secret) {
			t.Errorf("the build made %s, and printed:\n%s", described, output)
		}
		b := u.NewBox(t, protocol.CreateRequest{Template: "app"})
		b.Want(t, `echo $(id -u):$(id -g) $PWD ${PATH%%:*} $WHERE ${WORD-unset} $(cat length uid) .[a-z]*`,
			"42:43 /home/app /opt/bin given unset 26 42 .[a-z]*")
		b.Prints(t, Job{Command: "pwd", User: "root", PreferHome: true}, "/home/app")
		b.Want(t, `cd /srv; echo * copied/* copied/*/* old/* remade/* /scratch* /src* /var/cache*; `+
			`echo $(cat between built heredoc linked swapped/kept); test edited -ef linked && `+
			`stat -c '%a %u:%g' copied/src`,
			"between built copied edited heredoc linked old remade swapped copied/src copied/src/main old/kept "+
				"remade/second /scratch* /src* /var/cache*\namd64 given cached main \"given\" 2 kept\n750 42:43")
	})
}

func buildWithOutput(
	t *testing.T, c *client.Client, name string, recipe protocol.Recipe, options client.BuildOptions,
) (*protocol.Template, string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 8*Patience)
	defer cancel()
	var output strings.Builder
	options.Progress = func(event protocol.BuildEvent) {
		if event.Step != "" {
			fmt.Fprintln(&output, event.Step)
		}
		output.WriteString(event.Output)
	}
	built, err := c.BuildTemplate(ctx, name, recipe, options)
	return built, output.String(), err
}

// wantNotInStepCache searches the layers that hosts here have cached since the test began.
func wantNotInStepCache(t *testing.T, began os.FileInfo, value string) {
	cache, err := os.UserCacheDir()
	Must(t, err)
	layers, err := filepath.Glob(filepath.Join(cache, "berth/steps-v1/*"))
	Must(t, err)
	unpacker, err := zstd.NewReader(nil)
	Must(t, err)
	defer unpacker.Close()
	searched := 0
	for _, layer := range layers {
		if info, err := os.Stat(layer); err != nil || info.ModTime().Before(began.ModTime()) {
			continue
		}
		packed, err := os.ReadFile(layer)
		Must(t, err)
		content, err := unpacker.DecodeAll(packed, nil)
		Must(t, err)
		searched++
		if strings.Contains(string(content), value) {
			t.Errorf("%s holds the secret", layer)
		}
	}
	if searched == 0 {
		t.Error("the cache has no new layer")
	}
}

// Most builds here end in a step that fails, which spares the boot of a template.
func TestDockerfileCacheSecretsAndDownloads(t *testing.T) {
	began, err := os.Stat(t.TempDir())
	Must(t, err)
	var forbiddenRequests atomic.Int64
	forbidden := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		forbiddenRequests.Add(1)
	}))
	defer forbidden.Close()
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			http.Redirect(w, r, forbidden.URL, http.StatusFound)
		}
		if r.URL.Path == "/large" {
			_, _ = w.Write(make([]byte, 1<<20))
		}
		_, _ = io.WriteString(w, "downloaded\n")
	}))
	defer files.Close()
	allowed := files.Listener.Addr().String()
	u := startUp(t, t.TempDir(), "BERTH_EGRESS_ALLOW_INTERNAL="+allowed+","+forbidden.Listener.Addr().String(),
		"BERTH_LIMITS_NETWORK_MIB=1")
	operator := u.ClientFor(t, u.Token(t, "--scope", "admin", "--scope", "operator"))
	_, _, err = buildWithOutput(t, operator, "tools", protocol.Recipe{},
		client.BuildOptions{Shared: true, Image: dockerSave(t, toolsImage(t))})
	Must(t, err)
	const stop = "\nRUN exit 9"
	// stopped returns the output of a build that gets as far as a last step, which fails.
	stopped := func(t *testing.T, c *client.Client, recipe protocol.Recipe, options client.BuildOptions) string {
		t.Helper()
		recipe.Dockerfile += stop
		_, output, err := buildWithOutput(t, c, "app", recipe, options)
		line := strings.Count(recipe.Dockerfile, "\n") + 1
		WantCode(t, err, protocol.ErrBuildFailed,
			fmt.Sprintf("Dockerfile line %d: RUN exit 9: it ended with code 9", line))
		return output
	}

	t.Run("OnlyWhatFollowsAChangeRunsAgain", func(t *testing.T) {
		folder := writeFolder(t, t.TempDir(), map[string]string{"input": "1\n", "unused": "1"})
		recipe := protocol.Recipe{Dockerfile: "FROM tools\nRUN echo ran-a; echo a >a; rm /srv/doomed\nCOPY input .\n" +
			"RUN echo ran-b; cat input >b\nRUN echo ran-c"}
		options := client.BuildOptions{Folder: folder}
		wantRun := func(c *client.Client, when, want string) {
			t.Helper()
			var ran []string
			for line := range strings.Lines(stopped(t, c, recipe, options)) {
				if name, ok := strings.CutPrefix(line, "ran-"); ok {
					ran = append(ran, strings.TrimSpace(name))
				}
			}
			if got := strings.Join(ran, ", "); got != want {
				t.Errorf("%s, these ran: %s; want %s", when, got, want)
			}
		}
		wantRun(u.Client, "at first", "a, b, c")
		writeFolder(t, folder, map[string]string{"input": "1\n", "unused": "2"})
		recipe.Dockerfile += " $(cat a b) /srv/d*"
		wantRun(u.Client, "with a new last line", "c a 1 /srv/d*")
		writeFolder(t, folder, map[string]string{"input": "2\n"})
		wantRun(u.Client, "with a new input", "b, c a 2 /srv/d*")
		other := u.ClientFor(t, u.Token(t, "--tenant", "other", "--scope", "admin"))
		wantRun(other, "for another tenant", "a, b, c a 2 /srv/d*")
		options.NoCache = true
		wantRun(u.Client, "with no cache", "a, b, c a 2 /srv/d*")
	})

	secret := rand.Text()
	withSecret := client.BuildOptions{Secrets: protocol.BuildSecrets{"TOKEN": secret}}
	t.Run("ASecretThatAStepWritesReachesNeitherCacheNorTemplate", func(t *testing.T) {
		recipe := protocol.Recipe{Dockerfile: "FROM tools AS leaky\n" +
			"RUN --mount=type=secret,id=TOKEN cat /run/secrets/TOKEN /run/secrets/TOKEN >/login; cat /login\n" +
			"FROM tools\nCOPY --from=leaky /login /etc/\nRUN cat /etc/login"}
		_, output, err := buildWithOutput(t, u.Client, "app", recipe, withSecret)
		WantCode(t, err, protocol.ErrBuildFailed, `would hold the secret TOKEN, in "/etc/login"`)
		if strings.Contains(output, secret) || !strings.Contains(output, "so it is not cached") {
			t.Errorf("the build printed:\n%s", output)
		}
		wantNotInStepCache(t, began, secret)
	})

	t.Run("DownloadsKeepToTheNetworkPolicy", func(t *testing.T) {
		checksum := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("downloaded\n")))
		add := func(arguments string) protocol.Recipe {
			return protocol.Recipe{
				Dockerfile: "FROM tools\nADD " + arguments + " /got/\nRUN cat /got/file",
				Network:    protocol.Network{Allow: []string{allowed}},
			}
		}
		none := client.BuildOptions{}
		events, err := u.Client.Events(Bounded(t), client.EventOptions{Kinds: []protocol.AuditKind{"network"}})
		Must(t, err)
		output := stopped(t, u.Client, add("--checksum="+checksum+" "+files.URL+"/file"), none)
		if !strings.Contains(output, "\ndownloaded\n") {
			t.Errorf("the build printed:\n%s", output)
		}
		wrong := "--checksum=sha256:" + strings.Repeat("0", 64) + " " + files.URL
		for arguments, want := range map[string]string{
			forbidden.URL: "line 2: the build may not connect", files.URL + "/elsewhere": "may not connect",
			wrong: "checksum is " + checksum, files.URL + "/large": "limits.network_mib",
		} {
			_, _, err := buildWithOutput(t, u.Client, "app", add(arguments), none)
			WantCode(t, err, protocol.ErrBuildFailed, want)
		}
		if n := forbiddenRequests.Load(); n > 0 {
			t.Errorf("a host that is not allowed got %d requests", n)
		}
		awaited := map[string]bool{allowed + " allowed": true, forbidden.Listener.Addr().String() + " refused": true}
		for event, err := range events.All(Bounded(t)) {
			Must(t, err)
			Must(t, Failure(u.Client.Audit(Bounded(t), event.Session, client.AuditOptions{})))
			delete(awaited, fmt.Sprintf("%s:%d %s", event.Address, event.Port, event.Result))
			if len(awaited) == 0 {
				break
			}
		}
	})

	t.Run("ARecipeHasFilesAndSecrets", func(t *testing.T) {
		folder := writeFolder(t, t.TempDir(), map[string]string{
			"conf/a": "a\n", "token": secret, ".dockerignore": "token",
			"setup": `test "$(cat /run/secrets/TOKEN)" = "$TOKEN" && echo ${#TOKEN} $(cat conf/a) >made`,
			"recipe.yaml": "from: tools\nworkdir: /srv\nsteps: [/tmp/setup]\n" +
				"files:\n  - {from: conf, to: conf, owner: app}\n  - {from: setup, to: /tmp/, mode: +x}\n",
		})
		u.CLI(t, "template", "build", "recipe", filepath.Join(folder, "recipe.yaml"),
			"--secret", "id=TOKEN,src="+filepath.Join(folder, "token"),
			"--start", "echo >/run/started; sleep 1000", "--start-ready", "test -e /run/started")
		stopped(t, u.Client, protocol.Recipe{Dockerfile: "FROM recipe\nRUN test ! -e /run/started"}, withSecret)
		// The context is gone, so a rebuild keeps the files, and needs no secret.
		u.CLI(t, "template", "rebuild", "recipe")
		u.NewBox(t, protocol.CreateRequest{Template: "recipe:2"}).
			Want(t, "echo $(cat made; stat -c %u conf/a) /tmp/* /run/secrets/*", "26 a 42 /tmp/* /run/secrets/*")
	})

	t.Run("ARebuildRunsEveryStepOfADockerfileWithNoContext", func(t *testing.T) {
		recipe := protocol.Recipe{Dockerfile: "FROM tools\nRUN --mount=type=secret,id=TOKEN,required echo ran-$((1+1))"}
		_, _, err := buildWithOutput(t, u.Client, "plain", recipe, client.BuildOptions{})
		WantCode(t, err, protocol.ErrInvalidRequest, `line 2: the secret "TOKEN" is required`)
		_, _, err = buildWithOutput(t, u.Client, "plain", recipe, withSecret)
		Must(t, err)
		WantCode(t, Failure(u.Client.RebuildTemplate(Bounded(t), "plain", client.BuildOptions{})),
			protocol.ErrInvalidRequest, "give them again: TOKEN")
		var output string
		options := withSecret
		options.Progress = func(event protocol.BuildEvent) { output += event.Output }
		Must(t, Failure(u.Client.RebuildTemplate(Bounded(t), "plain", options)))
		if output != "ran-2\n" {
			t.Errorf("the rebuild printed %q", output)
		}
	})
}
