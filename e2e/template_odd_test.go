package e2e

import (
	"archive/tar"
	"io"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// shellLessImage has cp and cat, and the entries.
func shellLessImage(t *testing.T, entries ...tar.Header) v1.Image {
	open := func() (io.ReadCloser, error) { return io.NopCloser(TarOf(t, entries...)), nil }
	top, err := tarball.LayerFromOpener(open)
	Must(t, err)
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64"})
	Must(t, err)
	img, err = mutate.AppendLayers(img, imageLayer(t, hostPrograms(t, "cp", "cat")), top)
	Must(t, err)
	return img
}

func TestImagesWithNoShellAndOddFolders(t *testing.T) {
	u := sharedUp(t)
	link := func(name, target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	scratch := tar.Header{Typeflag: tar.TypeDir, Name: "var/tmp/", Mode: 0o1777}
	for name, entries := range map[string][]tar.Header{
		"links": {scratch, link("tmp", "var/tmp"), link("etc/resolv.conf", "/run/resolve/resolv.conf")},
		"files": {{Name: "tmp/left", Mode: 0o644, Size: 1}, {Name: "dev/null", Mode: 0o644}, {Name: "proc/left"}},
	} {
		t.Run(name, func(t *testing.T) {
			archive := client.BuildOptions{Image: dockerSave(t, shellLessImage(t, entries...))}
			Must(t, Failure(u.Client.BuildTemplate(Bounded(t), name, protocol.Recipe{}, archive)))
			t.Cleanup(func() { u.CLI(t, "template", "rm", name) })
			b := u.NewBox(t, protocol.CreateRequest{Template: name})
			Must(t, b.Put(t, "note", "kept"))
			b.Prints(t, Job{Argv: []string{"cp", "note", "/tmp/note"}}, "")
			b.Pause(t, b.ID)
			b.Prints(t, Job{Argv: []string{"cat", "/tmp/note", "/dev/null", "/proc/self/comm"}}, "keptcat")
			WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, Job{Command: "true"})),
				protocol.ErrProgramNotFound, "/bin/sh")
		})
	}
}
