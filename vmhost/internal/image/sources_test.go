package image

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestEveryHostGetsTrixieFromItsOwnMirrors(t *testing.T) {
	const list, deb822 = "etc/apt/sources.list", "etc/apt/sources.list.d/debian.sources"
	const base = "deb http://mirror.test/debian bookworm main\n"
	public := []string{
		"http://deb.debian.org/debian trixie", "http://deb.debian.org/debian trixie-updates",
		"http://deb.debian.org/debian-security trixie-security",
	}
	tests := []struct {
		name    string
		files   map[string]string
		origins map[string]string
		want    []string
	}{
		{
			name: "one-line entries",
			files: map[string]string{list: `# deb http://old.test/debian bookworm main
deb cdrom:[Debian GNU/Linux 12]/ bookworm main
deb [ arch=amd64,i386 ] http://mirror.test/debian/ bookworm contrib main # near
deb [arch=arm64] http://ports.test/debian bookworm main
deb-src http://source.test/debian bookworm main
deb http://mirror.test/debian bookworm-backports main
deb http://mirror.test/debian trixie main
deb http://security.test/ bookworm-security main
deb [unclosed
deb
` + base},
			want: []string{"http://mirror.test/debian trixie", "http://security.test trixie-security"},
		},
		{
			name: "deb822 with a byte-order mark and CRLF",
			files: map[string]string{deb822: "\ufeff" + strings.ReplaceAll(`Types: deb deb-src
# a comment does not end a stanza
uris: http://mirror.test/debian
Suites: bookworm
 bookworm-updates
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.pgp

Types: deb
URIs: http://off.test/debian
Suites: bookworm
Components: main
Enabled: no`, "\n", " \r\n")},
			want: []string{"http://mirror.test/debian trixie", "http://mirror.test/debian trixie-updates"},
		},
		{
			name: "third parties",
			files: map[string]string{
				list: base + `deb [signed-by=/etc/apt/keyrings/vendor.gpg] http://a.test/debian bookworm main
deb http://b.test/debian bookworm stable
deb http://c.test/apt bookworm-vendor main
deb http://d.test/deb stable main
deb http://user:password@e.test/debian bookworm main
`,
				deb822: "Types: deb\nURIs: http://f.test/debian\nSuites: bookworm\nComponents: main\n" +
					"Signed-By:\n -----BEGIN PGP PUBLIC KEY BLOCK-----\n .\n",
				"etc/apt/sources.list.d/old.list.save": "deb http://g.test/debian bookworm main",
			},
			origins: map[string]string{originKey("http://e.test/debian/", "bookworm"): "Vendor"},
			want:    []string{"http://mirror.test/debian trixie"},
		},
		{
			name: "aliases",
			files: map[string]string{
				list: "deb http://mirror.test/debian stable main\ndeb http://cache.test/s stable-security main",
			},
			origins: map[string]string{originKey("http://cache.test/s", "stable-security"): "Debian"},
			want:    []string{"http://mirror.test/debian trixie", "http://cache.test/s trixie-security"},
		},
		{
			name: "a list of mirrors",
			files: map[string]string{
				list: "deb mirror+file:///etc/apt/mirrors/debian.list bookworm main",
				"etc/apt/mirrors/debian.list": "# nearest first\n" +
					"https://near.test/debian\tpriority:1\nhttps://far.test/debian\n",
			},
			want: []string{"https://near.test/debian trixie"},
		},
		{
			name:  "only security fixes",
			files: map[string]string{list: "deb http://security.test bookworm-security main"},
			want:  public,
		},
		{name: "no sources", want: public},
		{
			name: "Ubuntu",
			files: map[string]string{
				"etc/os-release": "ID=ubuntu\nVERSION_CODENAME=jammy\n",
				list:             "deb http://mirror.test/ubuntu jammy main",
			},
			want: public,
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			host := fstest.MapFS{"etc/os-release": {Data: []byte("ID=debian\nVERSION_CODENAME=bookworm\n")}}
			for name, text := range test.files {
				host[name] = &fstest.MapFile{Data: []byte(text)}
			}
			var want string
			for _, source := range test.want {
				want += "deb [signed-by=keys] " + source + " main\n"
			}
			if got := sourcesList(hostRepositories(host, test.origins), "signed-by=keys"); got != want {
				t.Errorf("got  %q\nwant %q", got, want)
			}
		})
	}
}

func TestDebianSuite(t *testing.T) {
	for release, want := range map[string]string{
		"ID=debian\nVERSION_CODENAME=bookworm\n":              "bookworm",
		"VERSION_CODENAME=\"trixie\"\r\nID=\"debian\"\r\n":    "trixie",
		"ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble\n": "",
	} {
		if got := debianSuite(fstest.MapFS{"etc/os-release": {Data: []byte(release)}}); got != want {
			t.Errorf("%q: got %q, want %q", release, got, want)
		}
	}
}

func TestAcquireSettingsKeepHowButNotWhat(t *testing.T) {
	const kept = `Acquire::http::Proxy "http://user:password@proxy.test:3142";
Acquire::Check-Valid-Until "false";
`
	got := acquireSettings(`Acquire "";
Acquire::http "";
Acquire::IndexTargets::deb::DEP-11::KeepCompressed "true";
Acquire::Languages:: "de";
` + kept)
	if before, _, _ := strings.Cut(got, "Dir::"); before != kept {
		t.Errorf("got:\n%s", got)
	}
}
