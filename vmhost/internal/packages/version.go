package packages

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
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
		return comparePython(version, bound)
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

var longNumber = regexp.MustCompile(`[1-9]\d{18,}`)

// comparePython leaves out the local part. The library takes only numbers of 64 bits, so each long
// number is replaced by one that fits and has the same place among the others.
func comparePython(version, bound string) (int, bool) {
	long := longNumber.FindAllString(version+" "+bound, -1)
	slices.SortFunc(long, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	shorten := func(number string) string { return fmt.Sprint(1e18 + int64(slices.Index(long, number))) }
	return compareParsed(func(text string) (pep440.Version, error) {
		parsed, err := pep440.Parse(longNumber.ReplaceAllStringFunc(text, shorten))
		if err != nil || parsed.Local() == "" {
			return parsed, err
		}
		return pep440.Parse(parsed.Public())
	}, version, bound)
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
