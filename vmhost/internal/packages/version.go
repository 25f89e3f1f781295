package packages

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	pep440 "github.com/aquasecurity/go-pep440-version"
	debian "pault.ag/go/debian/version"
)

// compareVersions orders a version against a rule's bound in the way of its registry, if both can be read.
func compareVersions(registry, version, bound string) (order int, ok bool) {
	switch registry {
	case pypi:
		return compareParsed(pythonVersion, version, bound)
	case npm:
		return compareParsed(semver.NewVersion, version, bound)
	}
	a, b := debianVersion(withoutEpochUnlessIn(bound, version)), debianVersion(bound)
	if b.Revision == "" { // the bound stands for every revision
		a.Revision = ""
	}
	return debian.Compare(a, b), true
}

func compareParsed[V interface{ Compare(V) int }](parse func(string) (V, error), version, bound string) (int, bool) {
	a, errA := parse(version)
	b, errB := parse(bound)
	if errA != nil || errB != nil {
		return 0, false
	}
	return a.Compare(b), true
}

var hugeNumber = regexp.MustCompile(`[1-9]\d{19,}`)

// pythonVersion leaves out the local part. A number too long for the library counts as the largest that it takes.
func pythonVersion(text string) (pep440.Version, error) {
	version, err := pep440.Parse(hugeNumber.ReplaceAllString(text, strconv.FormatUint(math.MaxUint64, 10)))
	if err != nil || version.Local() == "" {
		return version, err
	}
	return pep440.Parse(version.Public())
}

var debianParts = regexp.MustCompile(`(?s)^(?:(\d+):)?(.*?)(?:-([^-]*))?$`)

// debianVersion takes any text, unlike [debian.Parse], since a rule's bound need not be a valid version.
func debianVersion(text string) debian.Version {
	m := debianParts.FindStringSubmatch(text)
	epoch, _ := strconv.ParseUint(m[1], 10, 32) // none is zero
	return debian.Version{Epoch: uint(epoch), Version: m[2], Revision: m[3]}
}

// withoutEpochUnlessIn lets "vim=9.*" mean Debian's 2:9.0.
func withoutEpochUnlessIn(bound, version string) string {
	if _, rest, ok := strings.Cut(version, ":"); ok && !strings.Contains(bound, ":") {
		return rest
	}
	return version
}

func startsWithDigit(text string) bool { return text != "" && '0' <= text[0] && text[0] <= '9' }
