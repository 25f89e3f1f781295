package filetree

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, top, name, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o755))
	must(t, os.WriteFile(filepath.Join(top, name), []byte(content), 0o644))
}

func walk(t *testing.T, w Walker, top string, keep func(Entry) bool) (names []string) {
	t.Helper()
	root, err := os.OpenRoot(top)
	must(t, err)
	defer root.Close()
	w.Path, w.OpenParent = top, os.OpenRoot
	w.Visit = func(e Entry) error {
		if keep == nil || keep(e) {
			names = append(names, e.Name)
		}
		return nil
	}
	must(t, w.Walk(root))
	return names
}

func git(t *testing.T, folder string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir = folder
	cmd.Env = []string{"HOME=" + folder, "GIT_CONFIG_NOSYSTEM=1"}
	output, err := cmd.Output()
	must(t, err)
	return string(output)
}

func notIgnored(t *testing.T, folder string) []string {
	t.Helper()
	names := walk(t, Walker{Filter: Filter{Gitignore: true}}, folder, func(e Entry) bool { return !e.Info.IsDir() })
	slices.Sort(names)
	return names
}

func TestGitignoreAgreesWithGit(t *testing.T) {
	top := t.TempDir()
	git(t, top, "init", "-q")
	names := []string{
		"x.log", "keep.log", "X.LOG", "#hash", "!bang", "sp ", "sp", "{a,b}", "[x]", "f1", "f-", "]", "é.txt", "a*",
		".env",
	}
	for _, folder := range []string{".", "a", "a/b", "a/b/a", "build", "a/build", "doc/x.log.d"} {
		for _, name := range names {
			put(t, top, folder+"/"+name, "")
		}
	}
	put(t, top, "doc/build", "")
	must(t, os.Symlink("../a", filepath.Join(top, "doc/b")))
	rules := []string{
		"*.log", "!keep.log", "/x.log", "build", "build/", "/build/", "!build", "a/b", "a/b/", "b/", "a/*", "!a/b",
		"a/**", "a/**/", "**/b", "**/a/f1", "a/**/f1", "a/***/f1", "**", "*", "!*/", "/*", "!/a", "*/f1", "/**/f1",
		"a**", "**.log", "#hash", `\#hash`, `\!bang`, "!bang", "sp ", `sp\ `, `sp\  `, " sp", "{a,b}", "*.{log,txt}",
		`\[x]`, "[x]", "[", "f?", "f[0-9]", "f[!0-9]", "f[^1]", "f[[:digit:]]", "f[[:punct:]]", "f[a-]", "[]]", "é*",
		`a\*`, `f1\`, ".*", "/", "!", "", "./f1", "a//f1", "*.log\r", "b/**/*.log", "doc/*.d/", "**/", "!**/f1",
		"[[:upper:]].*", "*/", "*/*/", "a/*/a",
	}
	compare := func(folder string, files map[string]string) {
		t.Helper()
		for _, name := range []string{".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude"} {
			put(t, top, name, files[name])
		}
		// Git lists nothing in a folder that is ignored itself. A walk that is told to start there does.
		if folder != "." && !slices.Contains(walk(t, Walker{Filter: Filter{Gitignore: true}}, top, nil), folder) {
			return
		}
		folder = filepath.Join(top, folder)
		listed := git(t, folder, "ls-files", "-z", "--others", "--exclude-standard")
		want := strings.FieldsFunc(listed, func(r rune) bool { return r == 0 })
		if got := notIgnored(t, folder); !slices.Equal(got, want) {
			only := func(a, b []string) []string {
				return slices.DeleteFunc(slices.Clone(a), func(name string) bool { return slices.Contains(b, name) })
			}
			t.Errorf("with %q, only we have %q, and only git %q", files, only(got, want), only(want, got))
		}
	}
	for _, rule := range rules {
		compare(".", map[string]string{".gitignore": "\uFEFF" + rule + "\n"})
	}
	random := rand.New(rand.NewPCG(1, 2))
	some := func() string {
		return rules[random.IntN(len(rules))] + "\n" + rules[random.IntN(len(rules))]
	}
	for i := range 90 {
		compare([]string{".", "a", "a/b"}[i%3], map[string]string{
			".gitignore": some(), "a/.gitignore": some(), "a/b/.gitignore": some(), ".git/info/exclude": some(),
		})
	}
}

func TestRulesEndAtARepositoryAndFollowNoLink(t *testing.T) {
	top := t.TempDir()
	for _, name := range []string{"x.log", "plain/x.log", "repo/.git/HEAD", "repo/x.log", "linked/y"} {
		put(t, top, name, "")
	}
	put(t, top, ".gitignore", "*.log\n.gitignore\nrules")
	put(t, top, "rules", "y")
	must(t, os.Symlink("../rules", filepath.Join(top, "linked/.gitignore")))
	if got := notIgnored(t, top); !slices.Equal(got, []string{"linked/y", "repo/x.log"}) {
		t.Errorf("got %q", got)
	}
}

func TestGlobs(t *testing.T) {
	for glob, want := range map[string]string{
		"*.go": "a.go src/b.go src/deep/c.go", "/*.go": "a.go", "./*.go": "a.go", "src/*.go": "src/b.go",
		"src/**/*.{go,ts}": "src/b.go src/deep/c.go src/deep/d.ts", "deep/": "src/deep/", "a.go/": "",
		"src/deep/**": "src/deep/c.go src/deep/d.ts", "{a,d}.*": "a.go src/deep/d.ts",
	} {
		globs, err := ParseGlobs("glob", []string{glob})
		must(t, err)
		got := slices.DeleteFunc(strings.Fields("a.go src/ src/b.go src/deep/ src/deep/c.go src/deep/d.ts"),
			func(name string) bool { return !globs.Match(strings.CutSuffix(name, "/")) })
		if strings.Join(got, " ") != want {
			t.Errorf("%s matches %q", glob, got)
		}
	}
	for glob, want := range map[string]error{
		"": protocol.ErrInvalidRequest, "[": protocol.ErrInvalidRequest, "{a": protocol.ErrInvalidRequest,
		"!a": protocol.ErrInvalidRequest, strings.Repeat("{,}", 40): protocol.ErrLimitExceeded,
		strings.Repeat("a", 2000): protocol.ErrLimitExceeded,
	} {
		if _, err := ParseGlobs("glob", []string{glob}); !errors.Is(err, want) {
			t.Errorf("%.50q gave %v", glob, err)
		}
	}
}

func TestAWalkGoesOnFromAnyName(t *testing.T) {
	top := t.TempDir()
	for _, name := range []string{"a/b/c", "a/b.txt", "a-b", "a.b/\xff", "z"} {
		put(t, top, name, "")
	}
	all := []string{"a", "a/b", "a/b/c", "a/b.txt", "a-b", "a.b", "a.b/\xff", "z"}
	for i, from := range all {
		if got := walk(t, Walker{From: from}, top, nil); !slices.Equal(got, all[i:]) {
			t.Errorf("from %q got %q", from, got)
		}
	}
	if got := walk(t, Walker{From: "a/a/gone", Depth: 2}, top, nil); got[0] != "a/b" || got[1] != "a/b.txt" {
		t.Errorf("from a name that is gone got %q", got)
	}
}

func TestAFolderWithMoreNamesThanAreHeld(t *testing.T) {
	top := t.TempDir()
	put(t, top, "-", "")
	want := []string{"-"}
	for i := range 2*heldNames + 10 {
		want = append(want, fmt.Sprintf("%06d", i))
		must(t, os.Link(filepath.Join(top, "-"), filepath.Join(top, want[i+1])))
	}
	if got := walk(t, Walker{}, top, nil); !slices.Equal(got, want) {
		t.Errorf("got %d names of %d", len(got), len(want))
	}
}

func TestAnIgnoreFileThatIsTooLargeIsReported(t *testing.T) {
	top := t.TempDir()
	put(t, top, ".gitignore", strings.Repeat("x\n", maxIgnoreBytes))
	var skipped protocol.SkippedFiles
	walk(t, Walker{Filter: Filter{Gitignore: true}, Skip: func(name string, why error) error {
		skipped.Skip(Skipped(name, why))
		return nil
	}}, top, nil)
	if err := skipped.Err(); !errors.Is(err, protocol.ErrTooLarge) || !strings.Contains(err.Error(), ".gitignore") {
		t.Errorf("got %v", err)
	}
}
