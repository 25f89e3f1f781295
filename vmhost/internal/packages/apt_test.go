package packages

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

const debPath = "/pool/main/v/vim/vim_9.0+b-1_amd64.deb"

var packagesFile = fmt.Sprintf("Package: other\nVersion: 1\nFilename: pool/main/o/other_1_all.deb\nSize: 1\n\n"+
	"Package: vim\nDescription: an editor\n Version: 0\nVersion: 2:9.0+b-1\nFilename: %s\nSize: 3\nSHA256: %s",
	debPath[1:], sha256Of("deb"))

// publishToApt makes a suite whose list exists in one form, and returns its release file.
func (m *mirror) publishToApt(archive, suite, releaseName, form, list string) string {
	release := fmt.Sprintf("Acquire-By-Hash: yes\nMD5Sum:\n %032d 1 main/binary-amd64/Packages\n"+
		"SHA256:\n %s 1 main/binary-amd64/Packages.xz\n %s %d main/binary-amd64/Packages%s\n",
		0, sha256Of("absent"), sha256Of(list), len(list), form)
	m.put(archive+"/dists/"+suite+"/"+releaseName, release)
	m.put(archive+"/dists/"+suite+"/main/binary-amd64/by-hash/SHA256/"+sha256Of(list), list)
	m.put(archive+debPath, "deb")
	return release
}

func TestAptListsPassUnchangedAndVouchForPackages(t *testing.T) {
	var gzipped bytes.Buffer
	packer := gzip.NewWriter(&gzipped)
	fmt.Fprint(packer, packagesFile)
	must(t, packer.Close())
	xz := exec.Command(servers.Require(t, "xz"), "-0")
	xz.Stdin = strings.NewReader(packagesFile)
	xzipped, err := xz.Output()
	must(t, err)

	for _, test := range []struct{ url, archive, release, form, list string }{
		{"http://deb.debian.org/debian", "/debian", "InRelease", ".xz", string(xzipped)},
		{"http://archive.ubuntu.com/ubuntu", "/ubuntu", "InRelease", ".gz", gzipped.String()},
		{"http://security.debian.org", "/debian-security", "Release", "", packagesFile},
	} {
		t.Run(test.archive, func(t *testing.T) {
			m := newMirror(t)
			release := m.publishToApt(test.archive, "tidy", test.release, test.form, test.list)
			g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
			g.want(404, "sudo apt update", test.url+debPath)
			<-g.events
			g.want(404, "", test.url+"/dists/tidy/Release.gpg")
			g.want(200, release, test.url+"/dists/tidy/"+test.release)
			g.want(200, test.list, test.url+"/dists/tidy/main/binary-amd64/by-hash/SHA256/"+sha256Of(test.list))
			g.want(200, test.list, test.url+"/dists/tidy/main/binary-amd64/Packages"+test.form)
			g.want(200, "deb", test.url+strings.Replace(debPath, "+", "%2b", 1))
			g.recorded("apt vim 2:9.0+b-1 allowed " + m.URL)
			if n := len(m.asked(sha256Of(test.list))); n != 1 {
				t.Errorf("the list was fetched %d times", n)
			}
			g.want(404, "sudo apt update", test.url+"/pool/main/o/other_1_all.deb")
		})
	}
}

func TestDebsAreJudgedAndChecked(t *testing.T) {
	const debian = "http://deb.debian.org/debian"
	m := newMirror(t)
	m.publishToApt("/debian", "oldstable", "InRelease", "", packagesFile) // found though no guest has named it
	cache := newCache(t, m.config())
	open := guestWith(t, cache, protocol.Packages{Allow: []string{"apt:vim=9.*"}, RequireHashes: true})
	m.put("/debian"+debPath, "bad")
	open.want(424, "does not match", debian+debPath)
	m.put("/debian"+debPath, "deb")
	open.want(200, "deb", debian+debPath)

	strict := guestWith(t, cache, protocol.Packages{Deny: []string{"apt:vim>=2:9"}})
	status := strict.open(http.MethodGet, debian+debPath).Status
	if status != "403 Berth: vim 2:9.0+b-1 is denied by 'apt:vim>=2:9' in the session's packages.deny" {
		t.Errorf("the status line is %q", status)
	}
	strict.want(404, "", debian+"/dists/oldstable/main/by-hash/SHA256/"+sha256Of("deb"))
}
