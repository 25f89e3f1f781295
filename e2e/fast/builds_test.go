package fast

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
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

// tarOfTexts takes contents by name.
func tarOfTexts(t *testing.T, texts map[string]string) *bytes.Buffer {
	files := fstest.MapFS{}
	for name, text := range texts {
		files[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	Must(t, errors.Join(out.AddFS(files), out.Close()))
	return &packed
}

func startBuild(t *testing.T, c *client.Client, request protocol.BuildRequest) string {
	t.Helper()
	build, err := c.CreateBuild(Bounded(t), protocol.NewBuild{Template: "app"})
	Must(t, err)
	Must(t, Failure(c.StartBuild(Bounded(t), build.ID, request)))
	return build.ID
}

func awaitBuild(t *testing.T, c *client.Client, id string, until func(*protocol.BuildLog) bool) *protocol.BuildLog {
	t.Helper()
	var page *protocol.BuildLog
	Eventually(t, "the build to get that far", func() bool {
		var err error
		page, err = c.Build(Bounded(t), id, 0)
		Must(t, err)
		return until(page)
	})
	return page
}

func buildHasEnded(page *protocol.BuildLog) bool { return !page.Build.EndedAt.IsZero() }

func TestABackgroundBuildTakesUploadsAndKeepsItsLog(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	c := u.Client
	large := make([]byte, 5<<20) // more than one part
	rand.Read(large)
	Must(t, c.UploadForBuild(Bounded(t), "one", tarOfTexts(t, map[string]string{"a": "replaced"})))
	Must(t, c.UploadForBuild(Bounded(t), "one", tarOfTexts(t, map[string]string{"a": "first\n"})))
	Must(t, c.UploadForBuild(Bounded(t), "two", tarOfTexts(t, map[string]string{"a": string(large)})))
	request := protocol.BuildRequest{
		Recipe:  protocol.Recipe{Dockerfile: "FROM default\nCOPY one/a /workspace/one\nCOPY two/a /workspace/two"},
		Uploads: []string{"one", "two"},
	}
	id := startBuild(t, c, request)
	page := awaitBuild(t, c, id, buildHasEnded)
	copies := func(e protocol.BuildLogEntry) bool { return strings.HasPrefix(e.Step, "line 3: COPY") }
	if page.Build.State != protocol.BuildSucceeded || page.Build.Version != 1 ||
		!slices.ContainsFunc(page.Entries, copies) {
		t.Fatalf("the build ended as %+v, %v", page, page.Build.Problem)
	}
	b := u.NewBox(t, protocol.CreateRequest{Template: "app"})
	if b.Get(t, "one") != "first\n" || b.Get(t, "two") != string(large) {
		t.Error("the template does not have the uploads' files")
	}

	other := u.ForTenant(t, "other").Client
	WantCode(t, Failure(other.Build(Bounded(t), id, 0)), protocol.ErrBuildNotFound, id)
	stolen := awaitBuild(t, other, startBuild(t, other, request), buildHasEnded)
	WantCode(t, stolen.Build.Problem, protocol.ErrInvalidRequest, "the upload one was never sent")
	user := u.ClientFor(t, u.Token(t, "--scope", "sessions"))
	WantCode(t, Failure(user.Build(Bounded(t), id, 0)), protocol.ErrForbidden, "admin")
	WantCode(t, user.UploadForBuild(Bounded(t), "one", strings.NewReader("x")), protocol.ErrForbidden, "admin")

	stored := func() []string {
		names, err := filepath.Glob(filepath.Join(u.Data, "bucket/tenants/other/builds/*"))
		Must(t, err)
		return names
	}
	Must(t, other.UploadForBuild(Bounded(t), "one", strings.NewReader("x")))
	if len(stored()) == 0 {
		t.Fatal("the bucket has nothing of the tenant's builds")
	}
	Must(t, u.ClientFor(t, u.Token(t, "--scope", "operator")).DeleteTenant(Bounded(t), "other"))
	if _, err := os.Stat(filepath.Join(u.Data, "bucket/tenants/other/builds/index")); err == nil {
		t.Errorf("a deleted tenant still has %v", stored())
	}
}

func TestABackgroundBuildEndsWhenItIsDeletedOrItsHostStops(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	first := cluster.VMHost(t, "first", "BERTH_LEASE=2s")
	site, _ := cluster.Gateway(t)
	c := site.Client
	endless := protocol.BuildRequest{Recipe: protocol.Recipe{
		From: "default", Start: protocol.StartCommand{Command: "true", Ready: "false"},
	}}
	boots := func(page *protocol.BuildLog) bool {
		return len(page.Entries) > 0 && strings.HasPrefix(page.Entries[len(page.Entries)-1].Step, "booting")
	}
	deleted := startBuild(t, c, endless)
	awaitBuild(t, c, deleted, boots)
	Must(t, c.DeleteBuild(Bounded(t), deleted))
	Eventually(t, "its machine to end", func() bool { return len(first.Machines()) == 0 })

	drained := startBuild(t, c, endless)
	awaitBuild(t, c, drained, boots)
	cluster.VMHost(t, "second", "BERTH_LEASE=2s")
	first.Interrupt(t)
	WantCode(t, awaitBuild(t, c, drained, buildHasEnded).Build.Problem, protocol.ErrShuttingDown, "build again")
}

func TestTagsMoveBetweenVersions(t *testing.T) {
	t.Parallel()
	c := newUp(t).Client
	wantTags := func(want string) {
		t.Helper()
		template, err := c.Template(Bounded(t), "app", false)
		Must(t, err)
		var got []string
		for _, tag := range template.Tags {
			got = append(got, fmt.Sprint(tag.Name, "=", tag.Version))
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("the tags are %v, not %s", got, want)
		}
	}
	for _, tags := range [][]string{nil, {"staging"}, nil} {
		request := protocol.BuildRequest{Recipe: protocol.Recipe{From: "default"}, Tags: tags}
		awaitBuild(t, c, startBuild(t, c, request), buildHasEnded)
	}
	wantTags("default=3 staging=2")
	Must(t, c.DeleteTemplate(Bounded(t), "app:3", false))
	wantTags("default=1 staging=2")
	change := protocol.TagChange{Set: []string{"old", "default"}, Remove: []string{"staging"}}
	Must(t, Failure(c.ChangeTags(Bounded(t), "app:1", false, change)))
	wantTags("default=1 old=1")
	WantCode(t, Failure(c.ChangeTags(Bounded(t), "app:3", false, change)), protocol.ErrTemplateNotFound, "app")
	change.Set = []string{"a:b"}
	WantCode(t, Failure(c.ChangeTags(Bounded(t), "app", false, change)), protocol.ErrInvalidRequest, "a:b")
	Must(t, Failure(c.ChangeTags(Bounded(t), "app:2", false, protocol.TagChange{Set: []string{"staging"}})))
	Must(t, Failure(c.RebuildTemplate(Bounded(t), "app", client.BuildOptions{})))
	wantTags("default=1 old=1 staging=4")
	Must(t, c.DeleteTemplate(Bounded(t), "app:4", false))
	Must(t, c.DeleteTemplate(Bounded(t), "app:1", false))
	wantTags("")
}
