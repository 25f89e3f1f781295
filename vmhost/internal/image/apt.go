package image

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"net/textproto"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol/text"
)

// An archive says where Debian's packages come from, and how to reach them.
type archive struct {
	repositories []repository
	settings     string // an apt.conf, which may hold credentials
}

// A repository is where one part of the guest's suite is served.
type repository struct {
	uri    string
	pocket string // "", "-updates" or "-security"
}

var publicRepositories = []repository{
	{"http://deb.debian.org/debian", ""},
	{"http://deb.debian.org/debian", "-updates"},
	{"http://deb.debian.org/debian-security", "-security"},
}

// sourcesList returns a sources.list for the guest's suite, whose every line has the given option.
func sourcesList(repositories []repository, option string) string {
	var list strings.Builder
	for _, r := range repositories {
		fmt.Fprintf(&list, "deb [%s] %s %s%s main\n", option, r.uri, suite, r.pocket)
	}
	return list.String()
}

// hostArchive follows a Debian host's own mirrors. Other hosts get the public archive.
func hostArchive(ctx context.Context) (archive, error) {
	aptConfig, err := findProgram("apt-config", "apt")
	if err != nil {
		return archive{}, err
	}
	dump, err := output(command(ctx, aptConfig, "dump", "Acquire"))
	if err != nil {
		return archive{}, err
	}
	repositories := hostRepositories(os.DirFS("/"), knownOrigins(ctx))
	return archive{repositories: repositories, settings: acquireSettings(dump)}, nil
}

// knownOrigins returns the Origin of each repository whose index the host has
// fetched. It may well have fetched none.
func knownOrigins(ctx context.Context) map[string]string {
	targets, err := output(command(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE) $(ORIGIN)"))
	if err != nil {
		return nil
	}
	origins := map[string]string{}
	for line := range strings.Lines(targets) {
		if fields := strings.SplitN(strings.TrimSpace(line), " ", 3); len(fields) == 3 {
			origins[originKey(fields[0], fields[1])] = fields[2]
		}
	}
	return origins
}

// contentSetting matches the settings that choose what to fetch rather than how.
var contentSetting = regexp.MustCompile(
	`(?i)^Acquire::(IndexTargets|Languages|Changelogs|CompressionTypes|cdrom|Snapshots)\b`)

// acquireSettings turns the output of `apt-config dump` into an apt.conf with
// the host's proxies, retries, certificates and logins.
func acquireSettings(dump string) string {
	var conf strings.Builder
	for line := range strings.Lines(dump) {
		line = strings.TrimSpace(line)
		isSet := strings.HasPrefix(strings.ToLower(line), "acquire::") && !strings.HasSuffix(line, ` "";`)
		if isSet && !contentSetting.MatchString(line) {
			conf.WriteString(line + "\n")
		}
	}
	conf.WriteString("Dir::Etc::netrc \"/etc/apt/auth.conf\";\nDir::Etc::netrcparts \"/etc/apt/auth.conf.d\";\n")
	return conf.String()
}

var credentials = regexp.MustCompile(`://[^/\s]*@`)

// withoutCredentials removes the user and password from each URL in text.
func withoutCredentials(text string) string {
	return credentials.ReplaceAllString(text, "://")
}

// A source is one suite of one binary repository.
type source struct {
	uri, suite string
	components []string
	signedBy   string
}

// debianSuite returns the code name of the Debian release whose root is host,
// or nothing for another system.
func debianSuite(host fs.FS) string {
	values := map[string]string{}
	for _, line := range readLines(host, "etc/os-release") {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[key] = strings.Trim(value, `"'`)
	}
	if values["ID"] != "debian" {
		return ""
	}
	return values["VERSION_CODENAME"]
}

// hostRepositories returns the mirrors from which a Debian host gets its own
// release, its updates and its security fixes, or else the public archive.
// origins holds the Origin of each repository that apt has read, by originKey.
func hostRepositories(host fs.FS, origins map[string]string) []repository {
	hostSuite := debianSuite(host)
	if hostSuite == "" {
		return publicRepositories
	}
	var repositories []repository
	complete := false
	for _, s := range readSources(host) {
		name, _, _ := strings.Cut(s.suite, "-")
		pocket := strings.TrimPrefix(s.suite, name)
		if !slices.Contains([]string{"", "-updates", "-security"}, pocket) || !s.isDebian(name, hostSuite, origins) {
			continue
		}
		uri := firstMirror(host, s.uri)
		if uri == "" || strings.HasPrefix(uri, "cdrom:") {
			continue
		}
		complete = complete || pocket == ""
		found := repository{strings.TrimRight(uri, "/"), pocket}
		if !slices.Contains(repositories, found) {
			repositories = append(repositories, found)
		}
	}
	if !complete {
		return publicRepositories
	}
	return repositories
}

// isDebian reports whether s, whose release is called name, is Debian's archive of hostSuite.
func (s source) isDebian(name, hostSuite string, origins map[string]string) bool {
	alias := slices.Contains([]string{"oldoldstable", "oldstable", "stable", "testing", "unstable", "sid"}, name)
	if name != hostSuite && !alias || !slices.Contains(s.components, "main") {
		return false
	}
	if s.signedBy != "" && !strings.Contains(s.signedBy, "/debian-archive-") {
		return false
	}
	if origin, ok := origins[originKey(s.uri, s.suite)]; ok {
		return origin == "Debian"
	}
	// Many vendors call their only suite "stable".
	return !alias || s.signedBy != "" || strings.HasPrefix(path.Base(s.uri), "debian")
}

func originKey(uri, suite string) string {
	return strings.TrimRight(withoutCredentials(uri), "/") + " " + suite
}

// firstMirror resolves a list of mirrors kept on the host, which a guest could not read.
func firstMirror(host fs.FS, uri string) string {
	list, ok := strings.CutPrefix(uri, "mirror+file:")
	if !ok {
		return uri
	}
	for _, line := range readLines(host, strings.Trim(list, "/")) {
		if fields := strings.Fields(line); len(fields) > 0 {
			return fields[0]
		}
	}
	return ""
}

// readSources returns the enabled binary sources in the files that we may read.
func readSources(host fs.FS) []source {
	parts, _ := fs.Glob(host, "etc/apt/sources.list.d/*") // the pattern is valid
	var sources []source
	for _, name := range append([]string{"etc/apt/sources.list"}, parts...) {
		switch lines := readLines(host, name); path.Ext(name) {
		case ".list":
			sources = append(sources, parseList(lines)...)
		case ".sources":
			for stanza := range strings.SplitSeq(strings.Join(lines, "\n"), "\n\n") {
				sources = append(sources, parseStanza(stanza)...)
			}
		}
	}
	return sources
}

// listEntry matches "deb [OPTIONS] URI SUITE COMPONENTS", up to any comment.
var listEntry = regexp.MustCompile(`^\s*deb\s+(?:\[([^]#]*)]\s*)?([^[#\s][^#\s]*)\s+([^#\s]+)\s+([^#]+)`)

func parseList(lines []string) (sources []source) {
	for _, line := range lines {
		m := listEntry.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		options := map[string]string{}
		for option := range strings.FieldsSeq(m[1]) {
			key, value, _ := strings.Cut(option, "=")
			options[key] = value
		}
		if servesAMD64(options["arch"]) {
			sources = append(sources, source{m[2], m[3], strings.Fields(m[4]), options["signed-by"]})
		}
	}
	return sources
}

// parseStanza reads one paragraph of deb822, which has the syntax of a mail's header.
func parseStanza(stanza string) (sources []source) {
	reader := textproto.NewReader(bufio.NewReader(strings.NewReader(strings.TrimSpace(stanza))))
	fields, _ := reader.ReadMIMEHeader() // it gives the fields up to the end, or up to a mistake
	words := func(name string) []string { return strings.Fields(fields.Get(name)) }
	disabled := slices.Contains([]string{"no", "false", "off", "0"}, strings.ToLower(fields.Get("Enabled")))
	if disabled || !slices.Contains(words("Types"), "deb") || !servesAMD64(fields.Get("Architectures")) {
		return nil
	}
	for _, uri := range words("URIs") {
		for _, suite := range words("Suites") {
			sources = append(sources, source{uri, suite, words("Components"), fields.Get("Signed-By")})
		}
	}
	return sources
}

func servesAMD64(architectures string) bool {
	return architectures == "" || strings.Contains(architectures, "amd64")
}

// readLines returns the clean lines of one of the host's files, or none if we may not read it.
func readLines(host fs.FS, name string) []string {
	data, _ := fs.ReadFile(host, name)
	return cleanLines(data)
}

// cleanLines splits a text file, without its comment lines and trailing space.
func cleanLines(data []byte) (lines []string) {
	for line := range strings.Lines(string(text.Decode(data))) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			lines = append(lines, strings.TrimRight(line, " \t\r\n"))
		}
	}
	return lines
}
