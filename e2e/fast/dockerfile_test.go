package fast

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	copyAll    = "FROM default\r\nCOPY --chown=1000 . /workspace/\r\n"
	ignoreFile = "\ufeff# comment\r\n/.env\r**/*.log\r\nnode_modules\r\n!node_modules/kept/*.js\r\n" +
		"./docs/../temp?\r\n[ab].md\r\n*ocker*\r\n a+(b) \r\nbuild/**\r\n**.tmp\r\nsrc/**ain\r\n../../c.md\r\n"
)

var (
	longName     = "src/" + strings.Repeat("é", 100)
	keptFiles    = []string{"c.md", "node_modules/kept/a.js", "src/.env", "src/main", longName, "temp12"}
	ignoredFiles = []string{
		".env", "a.log", "src/deep/b.log", "node_modules/other/a.js", "node_modules/kept/a.ts", "temp1", "a.md",
		"a+(b)", "build/out", "src/a.tmp",
	}
)

// The second wins if both are there.
var ignoreFileNames = []string{".dockerignore", "Dockerfile.dockerignore"}

// contextFolder has a Dockerfile, keptFiles and ignoredFiles, each of which holds its name.
func contextFolder(t *testing.T, ignoreFileName string) string {
	folder := t.TempDir()
	write := func(name, content string) {
		Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o644))
	}
	write("Dockerfile", copyAll)
	write(".dockerignore", "src")
	write(ignoreFileName, ignoreFile)
	for _, name := range slices.Concat(keptFiles, ignoredFiles) {
		write(name, name)
	}
	Must(t, os.Chmod(filepath.Join(folder, "src/main"), 0o755))
	Must(t, os.Symlink("src/main", filepath.Join(folder, "link")))
	Must(t, os.Symlink("/usr/bin/python3", filepath.Join(folder, "src/python"))) // as in a virtual environment
	return folder
}

// watchContexts stands before a gateway, and reports the plain files in each context that goes by.
func watchContexts(t *testing.T, gateway string) (address string, uploads <-chan []string) {
	to, err := url.Parse(gateway)
	Must(t, err)
	seen := make(chan []string, 1)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(to) }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		_, part, _ := bytes.Cut(body, []byte(`name="context"`))
		_, content, _ := bytes.Cut(part, []byte("\r\n\r\n"))
		var names []string
		for in := tar.NewReader(bytes.NewReader(content)); ; {
			header, err := in.Next()
			if err != nil {
				break
			}
			if header.Typeflag == tar.TypeReg {
				names = append(names, header.Name)
			}
		}
		seen <- names
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, seen
}

func wantKeptFiles(t *testing.T, u *Up, template string) {
	t.Helper()
	b := u.NewBox(t, protocol.CreateRequest{Template: template})
	b.Want(t, `find . -type f | cut -c3- | LC_ALL=C sort; readlink src/python; test -x link && cat link`,
		strings.Join(keptFiles, "\n")+"\n/usr/bin/python3\nsrc/main")
}

func TestEverySDKBuildsAFolderAndSendsNothingThatIsIgnored(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	for sdk, build := range map[string]func(t *testing.T, address, folder string){
		"go": func(t *testing.T, address, folder string) {
			c, err := client.New(address, u.Admin)
			Must(t, err)
			Must(t, Failure(c.BuildTemplate(Bounded(t), "go", protocol.Recipe{}, client.BuildOptions{Folder: folder})))
		},
		"python": func(t *testing.T, address, folder string) {
			RunWithSDK(t, sdkEnv(u, address, folder), "../../.tools/python/bin/python", "-c",
				`import berth, os; berth.Client().templates.build("python", folder=os.environ["FOLDER"])`)
		},
		"typescript": func(t *testing.T, address, folder string) {
			RunWithSDK(t, sdkEnv(u, address, folder), "node", "--input-type=module", "-e", `
				import { Client } from "../../web/client/dist/node.js";
				await new Client().templates.build("typescript", {}, { folder: process.env.FOLDER });`)
		},
	} {
		for _, name := range ignoreFileNames {
			t.Run(sdk+"/"+name, func(t *testing.T) {
				address, uploads := watchContexts(t, u.URL)
				build(t, address, contextFolder(t, name))
				if sent := <-uploads; !slices.Equal(sent, append([]string{"Dockerfile"}, keptFiles...)) {
					t.Errorf("it sent %q", sent)
				}
				wantKeptFiles(t, u, sdk)
			})
		}
	}
}

func sdkEnv(u *Up, address, folder string) []string {
	return []string{"BERTH_URL=" + address, "BERTH_TOKEN=" + u.Admin, "FOLDER=" + folder}
}

func TestTheServerAppliesDockerignoreItself(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	for _, name := range ignoreFileNames {
		var whole bytes.Buffer
		out := tar.NewWriter(&whole)
		Must(t, errors.Join(out.AddFS(os.DirFS(contextFolder(t, name))), out.Close()))
		options := client.BuildOptions{Context: &whole}
		Must(t, Failure(u.Client.BuildTemplate(Bounded(t), "app", protocol.Recipe{}, options)))
		wantKeptFiles(t, u, "app")
	}
}

func TestASecretThatIsGivenAnotherWayTooIsNotStored(t *testing.T) {
	t.Parallel()
	const secret = "the-secret-value"
	u, folder := newUp(t), t.TempDir()
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	Must(t, errors.Join(out.AddFS(fstest.MapFS{"login": {Data: []byte(secret)}}), out.Close()))
	Must(t, os.WriteFile(filepath.Join(folder, "home.tar"), packed.Bytes(), 0o644))
	options := client.BuildOptions{Folder: folder, Secrets: protocol.BuildSecrets{"TOKEN": secret}}
	for step, file := range map[string]string{"COPY . /srv/": "/srv/home.tar", "ADD home.tar /srv/": "/srv/login"} {
		recipe := protocol.Recipe{Dockerfile: "FROM default\n" + step}
		_, err := u.Client.BuildTemplate(Bounded(t), "app", recipe, options)
		WantCode(t, err, protocol.ErrBuildFailed, `the secret TOKEN, in "`+file)
	}
	for _, recipe := range []protocol.Recipe{
		{Dockerfile: "FROM default\nARG TOKEN", BuildArgs: map[string]string{"TOKEN": secret}},
		{From: "default", Env: map[string]string{"HEADER": "Bearer " + secret}},
	} {
		_, err := u.Client.BuildTemplate(Bounded(t), "app", recipe, options)
		WantCode(t, err, protocol.ErrInvalidRequest, "the value of the secret TOKEN")
	}
}

func TestBadDockerfilesAndContextsAreRefusedBeforeAnyWork(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	refused := func(dockerfile string, options client.BuildOptions, code protocol.Code, mentions string) {
		t.Helper()
		options.Progress = func(event protocol.BuildEvent) {
			if !strings.HasPrefix(event.Step, "reading template") {
				t.Errorf("before its refusal, the build said %+v", event)
			}
		}
		_, err := u.Client.BuildTemplate(Bounded(t), "app", protocol.Recipe{Dockerfile: dockerfile}, options)
		WantCode(t, err, code, mentions)
	}
	const runs = "FROM default\nRUN true\n"
	inFolder := client.BuildOptions{Folder: contextFolder(t, ".dockerignore")}
	refused(runs+"ONBUILD RUN true", inFolder, protocol.ErrInvalidRequest, "line 3: ONBUILD is not supported")
	refused(runs+"COPY .env /", inFolder, protocol.ErrInvalidRequest, `line 3: ".env": no such file`)
	refused(runs+"COPY ../x /", inFolder, protocol.ErrInvalidRequest, "line 3: \"../x\" is outside")
	refused(runs+"COPY . /", client.BuildOptions{}, protocol.ErrInvalidRequest, "none was sent")
	refused("FROM localhost:1/a\nCOPY --from=localhost:2/b / /", client.BuildOptions{
		Credentials: protocol.RegistryCredentials{Username: "a", Password: "b"},
	}, protocol.ErrInvalidRequest, "credentials need a host")

	outside := client.BuildOptions{Context: TarOf(t, tar.Header{Name: "../x", Typeflag: tar.TypeDir})}
	refused(runs, outside, protocol.ErrInvalidArchive, "outside the context's folder")
	Must(t, os.Symlink("../..", filepath.Join(inFolder.Folder, "src/up")))
	for _, step := range []string{
		"COPY src/up /", "ADD src/up/*.txt /", "COPY src/u* /", "RUN --mount=src=src/up,dst=/a true",
	} {
		refused(runs+step, inFolder, protocol.ErrInvalidRequest, `line 3: the link "src/up" leads outside`)
	}

	huge := filepath.Join(inFolder.Folder, "huge")
	Must(t, errors.Join(os.WriteFile(huge, nil, 0o644), os.Truncate(huge, protocol.MaxContextBytes+1)))
	refused(runs, inFolder, protocol.ErrTooLarge, `with "huge"`)
	var announced bytes.Buffer
	Must(t, tar.NewWriter(&announced).WriteHeader(&tar.Header{Name: "huge", Size: protocol.MaxContextBytes + 1}))
	refused(runs, client.BuildOptions{Context: &announced}, protocol.ErrTooLarge, `with "huge"`)
}
