package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// tarOfNames has "folder/", "link>target", "name=first name" and plain files, which hold their names.
func tarOfNames(t *testing.T, names string) io.Reader {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for name := range strings.FieldsSeq(names) {
		header := &tar.Header{Name: name, Mode: 0o640, Uid: 7, Gid: 7}
		if link, target, ok := strings.Cut(name, ">"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, link, target
		} else if link, target, ok := strings.Cut(name, "="); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeLink, link, target
		} else if !strings.HasSuffix(name, "/") {
			header.Size = int64(len(name))
		}
		if err := out.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(out, name[:header.Size])
	}
	_ = out.Close()
	return &packed
}

func treeOfNames(t *testing.T, like *Tree, names string) *Tree {
	if like == nil {
		var err error
		if like, err = NewTree(t.TempDir()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(like.Close)
	}
	tree := like.Empty()
	if err := tree.Apply(tarOfNames(t, names)); err != nil {
		t.Fatal(err)
	}
	return tree
}

// changesOf lists what a machine would be sent, with each entry's type and owner.
func changesOf(t *testing.T, tree, since *Tree) string {
	var sent bytes.Buffer
	var listed []string
	err := tree.WriteChanges(t.Context(), since, &sent)
	if err == nil {
		err = eachEntry(&sent, func(header *tar.Header, _ io.Reader) error {
			listed = append(listed, fmt.Sprintf("%s:%c%d", header.Name[2:], header.Typeflag, header.Uid))
			return nil
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(listed, " ")
}

func TestCopy(t *testing.T) {
	base := treeOfNames(t, nil, "usr/bin/ bin>usr/bin etc/ etc/real etc/alias>real")
	from := treeOfNames(t, base,
		"a.txt b.txt b.md link>a.txt d/ d/x d/y=d/x d/sub/ d/sub/z.md d/up>../a.txt r/bin/tool")
	for _, c := range []struct {
		Copy
		sources, want string
	}{
		{Copy{To: "/new/name"}, "a.txt", "new:50 new/name:07"},
		{Copy{To: "/new/", Owner: &Owner{3, 3}}, "*.txt", "new:53 new/a.txt:03 new/b.txt:03"},
		{Copy{To: "/bin"}, "link", "usr/bin/link:07"},
		{Copy{To: "/etc/alias"}, "a.txt", "etc/real:07"},
		{Copy{To: "/etc"}, "d", "etc/sub:57 etc/sub/z.md:07 etc/up:27 etc/x:07 etc/y:10"},
		{Copy{To: "/"}, "r", "usr/bin/tool:07"},
		{Copy{To: "/", Exclude: []string{"**/*.md", "[uy]*"}}, "d b.*", "b.txt:07 sub:57 x:07"},
		{Copy{To: "/", Exclude: []string{"*", "!sub/z.md"}}, "d", "sub:57 sub/z.md:07"},
		{Copy{To: "/", Parents: true}, "**/*.md", "b.md:07 d:57 d/sub:57 d/sub/z.md:07"},
		{Copy{To: "/", Parents: true}, "d/./sub/z.md", "sub:57 sub/z.md:07"},
		{Copy{To: "/new/"}, "none*", ""},
		{Copy{To: "/"}, "none", "no such file"},
		{Copy{To: "/new"}, "*.txt", "must be a folder"},
		{Copy{To: "/etc/real/"}, "a.txt", "not a folder"},
	} {
		tree := base.Clone()
		c.From, c.Sources = from, strings.Fields(c.sources)
		if err := tree.Copy(t.Context(), c.Copy); err != nil {
			if c.want == "" || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s to %s: %v", c.sources, c.To, err)
			}
		} else if got := changesOf(t, tree, base); got != c.want {
			t.Errorf("%s to %s changes %q, want %q", c.sources, c.To, got, c.want)
		}
	}
}

func TestWhatPatternsMatchIsBounded(t *testing.T) {
	folder := strings.Repeat(strings.Repeat("d", 250)+"/", 15)
	names := ""
	for i := range 100 {
		names += fmt.Sprintf(" %s%d", folder, i)
	}
	patterns := slices.Repeat([]string{folder + "*"}, maxTreeText/len(names)+10)
	_, err := treeOfNames(t, nil, names).Find(t.Context(), patterns)
	if err == nil || !strings.Contains(err.Error(), "match too many") {
		t.Errorf("it gives %v", err)
	}
}

func TestCopyUnpacksTars(t *testing.T) {
	base := treeOfNames(t, nil, "tmp/")
	for _, packer := range []string{"cat", "gzip", "bzip2", "xz", "zstd"} {
		for content, want := range map[io.Reader]string{
			tarOfNames(t, "tmp/x ../../y"): "tmp/x:07 y:07", strings.NewReader("no tar"): "file:00",
		} {
			pack := exec.Command(packer)
			pack.Stdin = content
			packed, err := pack.Output()
			from, tree := base.Empty(), base.Clone()
			if err == nil {
				err = from.WriteFile("file", bytes.NewReader(packed), 0o644, time.Now())
			}
			if err == nil {
				err = tree.Copy(t.Context(), Copy{From: from, Sources: []string{"file"}, To: "/", Unpack: true})
			}
			if got := changesOf(t, tree, base); err != nil || got != want {
				t.Errorf("with %s, it changes %q, want %q (%v)", packer, got, want, err)
			}
		}
	}
}

func TestChangesHaveRemovalsAndLeaveTheOriginal(t *testing.T) {
	base := treeOfNames(t, nil, "a/ a/gone a/kept b/ b/inner")
	tree := base.Clone()
	if err := tree.Apply(tarOfNames(t, "a/.wh.gone b")); err != nil {
		t.Fatal(err)
	}
	if err := tree.MakeFolder("a", 0o700, 1, 1); err != nil {
		t.Fatal(err)
	}
	if got := changesOf(t, tree, base); got != "a:51 a/gone:R0 b:07" {
		t.Errorf("the changes are %q", got)
	}
	if got := changesOf(t, base, nil); got != "a:57 a/gone:07 a/kept:07 b:57 b/inner:07" {
		t.Errorf("the original has become %q", got)
	}
}

func TestADigestCoversAllButTimes(t *testing.T) {
	base := treeOfNames(t, nil, "")
	digest := func(name, content string, mode uint16, modified int64) string {
		tree := base.Empty()
		if err := tree.WriteFile(name, strings.NewReader(content), mode, time.Unix(modified, 0)); err != nil {
			t.Fatal(err)
		}
		sum, err := tree.Digest(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	first := digest("a", "1", 0o644, 1)
	if first != digest("a", "1", 0o644, 2) || first == digest("b", "1", 0o644, 1) ||
		first == digest("a", "2", 0o644, 1) || first == digest("a", "1", 0o755, 1) {
		t.Error("a digest must change with a name, a content and a mode, and with nothing else")
	}
}

func TestAContextStaysInItsFolder(t *testing.T) {
	for names, want := range map[string]string{
		"./ ./a d/up>../a d/loop>loop dangling>none d/python>/usr/bin/python d/out>../..": "",

		"../a":                "leads outside",
		"a/../../b":           "leads outside",
		"/etc/passwd":         "leads outside",
		"a=/etc/passwd":       "leads outside",
		"a=b":                 "hard link",
		"d/ link>d link/a":    "through a symbolic link",
		"a>/etc/passwd":       `the link "a" leads outside`,
		"a>d/up d/up>../..":   `the link "a" leads outside`,
		"d/top>.. a>d/top/..": `the link "a" leads outside`,
	} {
		tree := treeOfNames(t, nil, "")
		err := tree.ReadContext(t.Context(), tarOfNames(t, names), new(protocol.ContextSize))
		if err == nil {
			err = tree.CheckInside(t.Context(), "[ad]")
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", names, err, want)
		}
	}
}

func TestASecretIsFoundWhereverItLiesInAFile(t *testing.T) {
	const secret = "the-secret-value"
	for _, before := range []int{0, 1<<20 - 5, 3 << 20} {
		tree := treeOfNames(t, nil, "other")
		content := strings.NewReader(strings.Repeat("x", before) + secret)
		if err := tree.WriteFile("d/file", content, 0o644, time.Now()); err != nil {
			t.Fatal(err)
		}
		found, err := tree.MarkSecrets(map[string][]byte{"id": []byte(secret), "absent": []byte("another-value")})
		if file, id := tree.Marked(); err != nil || !found || file != "/d/file" || id != "id" {
			t.Errorf("after %d bytes, it finds %q in %q (%v)", before, id, file, err)
		}
	}
}
