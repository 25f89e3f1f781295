package image

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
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
