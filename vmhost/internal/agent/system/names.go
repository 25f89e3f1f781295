//go:build linux

package system

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
)

// The files that name things belong to the guest's user. Berth keeps one line in each.
const (
	hostsFile    = "/etc/hosts"
	hostnameFile = "/etc/hostname"
	resolverFile = "/etc/resolv.conf"
)

var (
	ownHostsLine = regexp.MustCompile(`(?m)^127\.0\.1\.1\t` + agent.GivenHostname + `$`)
	givenName    = regexp.MustCompile(`^` + agent.GivenHostname + `$`)
	hostname     = regexp.MustCompile(`^[\w.-]{1,64}$`)
	localhost    = regexp.MustCompile(`(?m)^[^#\n]*\slocalhost(\s|$)`)
	nameServer   = regexp.MustCompile(`(?m)^nameserver[ \t]+(\S+)`)
)

// name gives the machine the name of its session, unless its user has chosen one. It needs the lock.
func (s *System) name(given string) error {
	if given == s.hostname {
		return nil
	}
	booting := s.hostname == ""
	current, _ := os.Hostname()
	renamed := !booting && current != s.hostname
	s.hostname = given

	// A full disk must not keep a session from waking, and the name server knows the name too.
	var bootedBefore bool
	_ = edit(s.writable(hostsFile), func(hosts string) string {
		bootedBefore = ownHostsLine.MatchString(hosts) // no template keeps that line
		return withOwnHostsLine(hosts, given)
	})
	name := given
	_ = edit(s.writable(hostnameFile), func(content string) string {
		saved := strings.TrimSpace(content)
		if !bootedBefore || givenName.MatchString(saved) || !hostname.MatchString(saved) {
			return given + "\n"
		}
		name = saved
		return content
	})
	if renamed {
		return nil
	}
	return unix.Sethostname([]byte(name))
}

func withOwnHostsLine(hosts, name string) string {
	line := agent.HostnameAddress.String() + "\t" + name
	if ownHostsLine.MatchString(hosts) {
		return ownHostsLine.ReplaceAllLiteralString(hosts, line)
	}
	if !localhost.MatchString(hosts) {
		hosts = withLine(hosts, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost")
	}
	return withLine(hosts, line)
}

// listNameServer adds the agent's to those of the guest. Any other host's refuses at once.
func listNameServer(address netip.Addr) error {
	// Many images have a link to where a service would write the file.
	if _, err := os.Stat(resolverFile); errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(resolverFile)
	}
	return edit(resolverFile, func(content string) string { return withNameServer(content, address) })
}

func withNameServer(content string, address netip.Addr) string {
	const mostAsked = 3
	listed := nameServer.FindAllStringSubmatch(content, mostAsked)
	for _, server := range listed {
		if server[1] == address.String() {
			return content
		}
	}
	line := "nameserver " + address.String()
	if len(listed) == mostAsked {
		return line + "\n" + content
	}
	return withLine(content, line)
}

func withLine(content, line string) string {
	if content != "" && !strings.HasSuffix(content, "\n") {
		content += "\n"
	}
	return content + line + "\n"
}
