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

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	copyAll    = "FROM default\r\nCOPY --chown=1000 . /workspace/\r\n"
	ignoreFile = "\ufeff# comment\r\n/.env\r**/*.log\r\nnode_modules\r\n!node_modules/kept/*.js\r\n" +
		"./docs/../temp?\r\n[ab].md\r\n*ocker*\r\n a+(b) \r\nbuild/**\r\n"
)

var (
	longName     = "src/" + strings.Repeat("é", 100)
	keptFiles    = []string{"c.md", "node_modules/kept/a.js", "src/.env", "src/main", longName, "temp12"}
	ignoredFiles = []string{
		".env", "a.log", "src/deep/b.log", "node_modules/other/a.js", "node_modules/kept/a.ts", "temp1", "a.md",
		"a+(b)", "build/out",
	}
)

// contextFolder has a Dockerfile, keptFiles and ignoredFiles, each of which holds its name.
func contextFolder(t *testing.T) string {
	folder := t.TempDir()
	write := func(name, content string) {
		Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o644))
	}
	write("Dockerfile", copyAll)
	write(".dockerignore", ignoreFile)
	for _, name := range slices.Concat(keptFiles, ignoredFiles) {
		write(name, name)
	}
	Must(t, os.Chmod(filepath.Join(folder, "src/main"), 0o755))
	Must(t, os.Symlink("src/main", filepath.Join(folder, "link")))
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
	b.Want(t, `find . -type f | cut -c3- | LC_ALL=C sort; test -x link && cat link`,
		strings.Join(keptFiles, "\n")+"\nsrc/main")
}

func TestEverySDKBuildsAFolderAndSendsNothingThatIsIgnored(t *testing.T) {
	t.Parallel()
	u, folder := newUp(t), contextFolder(t)
	address, uploads := watchContexts(t, u.URL)
	env := []string{"BERTH_URL=" + address, "BERTH_TOKEN=" + u.Admin, "FOLDER=" + folder}
	for name, build := range map[string]func(t *testing.T){
		"go": func(t *testing.T) {
			c, err := client.New(address, u.Admin)
			Must(t, err)
			Must(t, Failure(c.BuildTemplate(Bounded(t), "go", protocol.Recipe{}, client.BuildOptions{Folder: folder})))
		},
		"python": func(t *testing.T) {
			RunWithSDK(t, env, "../../.tools/python/bin/python", "-c",
				`import berth, os; berth.Client().templates.build("python", folder=os.environ["FOLDER"])`)
		},
		"typescript": func(t *testing.T) {
			RunWithSDK(t, env, "node", "--input-type=module", "-e", `
				import { Client } from "../../web/client/dist/node.js";
				await new Client().templates.build("typescript", {}, { folder: process.env.FOLDER });`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			build(t)
			if sent := <-uploads; !slices.Equal(sent, append([]string{"Dockerfile"}, keptFiles...)) {
				t.Errorf("it sent %q", sent)
			}
			wantKeptFiles(t, u, name)
		})
	}
}

func TestTheServerAppliesDockerignoreItself(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	var whole bytes.Buffer
	out := tar.NewWriter(&whole)
	Must(t, errors.Join(out.AddFS(os.DirFS(contextFolder(t))), out.Close()))
	Must(t, Failure(u.Client.BuildTemplate(Bounded(t), "app", protocol.Recipe{}, client.BuildOptions{Context: &whole})))
	wantKeptFiles(t, u, "app")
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
	inFolder := client.BuildOptions{Folder: contextFolder(t)}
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
	refused(runs, inFolder, protocol.ErrInvalidArchive, `the link "src/up" leads outside`)

	huge := filepath.Join(inFolder.Folder, "huge")
	Must(t, errors.Join(os.WriteFile(huge, nil, 0o644), os.Truncate(huge, protocol.MaxContextBytes+1)))
	refused(runs, inFolder, protocol.ErrTooLarge, `with "huge"`)
	var announced bytes.Buffer
	Must(t, tar.NewWriter(&announced).WriteHeader(&tar.Header{Name: "huge", Size: protocol.MaxContextBytes + 1}))
	refused(runs, client.BuildOptions{Context: &announced}, protocol.ErrTooLarge, `with "huge"`)
}
