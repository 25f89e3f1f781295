package packages

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// compareVersions orders a version against a rule's bound in the way of its registry, if both can be read.
func compareVersions(registry, version, bound string) (order int, ok bool) {
	switch registry {
	case pypi:
		a, b := pythonVersion(version), pythonVersion(bound)
		return slices.CompareFunc(a, b, comparePythonParts), a != nil && b != nil
	case npm:
		a, errA := semver.NewVersion(version)
		b, errB := semver.NewVersion(bound)
		if errA != nil || errB != nil {
			return 0, false
		}
		return a.Compare(b), true
	}
	return compareDebian(withoutEpochUnlessIn(bound, version), bound), true
}

// compareNumbers orders strings of digits of any length. An empty one is zero.
func compareNumbers(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

var pep440 = regexp.MustCompile(`^v?(?:(\d+)!)?(\d+(?:\.\d+)*)` +
	`(?:[-_.]?(alpha|a|beta|b|preview|pre|rc|c)[-_.]?(\d*))?` +
	`(?:-(\d+)|[-_.]?(post|rev|r)[-_.]?(\d*))?` +
	`(?:[-_.]?(dev)[-_.]?(\d*))?` +
	`(?:\+[a-z0-9]+(?:[-_.][a-z0-9]+)*)?$`)

// pythonVersion returns the parts by which PEP 440 sorts a version, less the local one, or nil.
func pythonVersion(text string) [][]string {
	m := pep440.FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return nil
	}
	isPost, isDev := m[5] != "" || m[6] != "", m[8] != ""
	stage, post, dev := "3", "0", "1"
	switch {
	case m[3] == "" && isDev && !isPost:
		stage = "0"
	case m[3] == "":
		stage = "4"
	case m[3][0] == 'a':
		stage = "1"
	case m[3][0] == 'b':
		stage = "2"
	}
	if isPost {
		post = "1"
	}
	if isDev {
		dev = "0"
	}
	return [][]string{{m[1]}, strings.Split(m[2], "."), {stage, m[4]}, {post, m[5] + m[7]}, {dev, m[9]}}
}

// comparePythonParts pads the shorter with zeros.
func comparePythonParts(a, b []string) int {
	padding := make([]string, max(len(a), len(b)))
	return slices.CompareFunc(slices.Concat(a, padding[len(a):]), slices.Concat(b, padding[len(b):]), compareNumbers)
}

// withoutEpochUnlessIn lets "vim=9.*" mean Debian's 2:9.0.
func withoutEpochUnlessIn(bound, version string) string {
	if _, rest, ok := strings.Cut(version, ":"); ok && !strings.Contains(bound, ":") {
		return rest
	}
	return version
}

// compareDebian orders as dpkg does, except that a bound with no revision stands for every revision.
func compareDebian(version, bound string) int {
	split := func(text string) (epoch, upstream, revision string) {
		if before, after, ok := strings.Cut(text, ":"); ok {
			epoch, text = before, after
		}
		if i := strings.LastIndex(text, "-"); i >= 0 {
			return epoch, text[:i], text[i+1:]
		}
		return epoch, text, ""
	}
	epochA, upstreamA, revisionA := split(version)
	epochB, upstreamB, revisionB := split(bound)
	if revisionB == "" {
		revisionA = ""
	}
	return cmp.Or(compareNumbers(epochA, epochB), compareDebianPart(upstreamA, upstreamB), compareDebianPart(revisionA, revisionB))
}

func compareDebianPart(a, b string) int {
	for a != "" || b != "" {
		for debianWeight(a) != 0 || debianWeight(b) != 0 {
			if order := cmp.Compare(debianWeight(a), debianWeight(b)); order != 0 {
				return order
			}
			a, b = a[1:], b[1:]
		}
		restA, restB := strings.TrimLeft(a, digits), strings.TrimLeft(b, digits)
		if order := compareNumbers(a[:len(a)-len(restA)], b[:len(b)-len(restB)]); order != 0 {
			return order
		}
		a, b = restA, restB
	}
	return 0
}

const digits = "0123456789"

func startsWithDigit(text string) bool { return text != "" && '0' <= text[0] && text[0] <= '9' }

// debianWeight ranks the first byte of text: a tilde, then a digit or the end, then letters, then the rest.
func debianWeight(text string) int {
	switch {
	case text == "" || startsWithDigit(text):
		return 0
	case text[0] == '~':
		return -1
	case 'a' <= text[0]|0x20 && text[0]|0x20 <= 'z':
		return int(text[0])
	}
	return int(text[0]) + 256
}
