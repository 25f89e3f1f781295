package packages

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	pep440 "github.com/aquasecurity/go-pep440-version"
	debian "pault.ag/go/debian/version"
)

// A session's lists have these limits, and the operator's the second.
const (
	maxRules     = 500
	maxRuleBytes = 400
)

// A rule is one entry of an allow or deny list: [REGISTRY:]NAME[VERSIONS][#HASH].
type rule struct {
	text     string
	registry string // or empty: all in a deny list, and the base ones in an allow list
	name     string // a pattern, in lower case
	bounds   []bound
	semver   *semver.Constraints // instead of bounds, after an @
	digest   digest
}

// A bound is one comparison. Its version may end in a star if it tests for equality.
type bound struct{ operator, version string }

var (
	rulePattern  = regexp.MustCompile(`^(?:([A-Za-z]+):)?(@?(?:[\w*.+/-]|~\w)+)\s*([^#]*?)\s*(?:#(.*))?$`)
	boundPattern = regexp.MustCompile(`^(==|!=|<=|>=|~=|=|<|>)\s*(v?\d[A-Za-z0-9.+~:!_-]*\*?)[\s,]*`)
)

func parseRule(text string) (rule, error) {
	if len(text) > maxRuleBytes {
		return rule{}, fmt.Errorf("it is longer than %d bytes", maxRuleBytes)
	}
	m := rulePattern.FindStringSubmatch(text)
	if m == nil {
		const examples = "requests, pypi:requests>=2,<3, npm:@scope/* or apt:curl=7.*"
		return rule{}, errors.New("expected a name, such as " + examples)
	}
	r := rule{text: text, registry: strings.ToLower(m[1]), name: strings.ToLower(m[2]), digest: parseDigest(m[4])}
	if r.registry != "" && !slices.Contains(registries, r.registry) {
		return rule{}, fmt.Errorf("the registries are %s", strings.Join(registries, ", "))
	}
	if strings.Contains(text, "#") && !r.digest.strong() {
		return rule{}, errors.New("expected a whole hash after #, as sha256=HEX, sha512-BASE64 or h1:BASE64")
	}
	if !r.digest.none() && (r.digest.algorithm == goHash) != (r.registry == golang) {
		return rule{}, errors.New("a Go module needs go: before its name, and the h1: hash that go.sum has")
	}
	r.text, _, _ = strings.Cut(text, "#")
	if !r.digest.none() {
		r.text += "#" + r.digest.algorithm + "..."
	}
	return r, r.parseVersions(m[3])
}

func (r *rule) parseVersions(text string) (err error) {
	if versions, ok := strings.CutPrefix(text, "@"); ok {
		if !usesSemver(r.registry) {
			return errors.New("a range after @ needs npm:, go: or crates: before the name")
		}
		r.semver, err = semver.NewConstraint(versions)
		if err != nil {
			return errors.New("expected a range after @, such as 1.2.3 or ^1.2")
		}
		r.semver.IncludePrerelease = true
		return nil
	}
	for text != "" {
		m := boundPattern.FindStringSubmatch(text)
		if m == nil {
			return fmt.Errorf("expected a comparison such as ==1.2, =1.* or >=2 at %.40q", text)
		}
		text = text[len(m[0]):]
		operator, version := m[1], m[2]
		switch dot := strings.LastIndex(version, "."); {
		case strings.HasSuffix(version, "*"):
			if !slices.Contains([]string{"=", "==", "!="}, operator) {
				return errors.New("a version with * goes only with =, == or !=")
			}
		case operator == "~=" && dot < 0:
			return errors.New("~= needs a version with a dot")
		case operator == "~=":
			r.bounds = append(r.bounds, bound{"==", version[:dot] + ".*"})
			operator = ">="
		case r.registry != "":
			if _, ok := compareVersions(r.registry, version, version); !ok {
				return fmt.Errorf("%s has no version like %.40q", r.registry, version)
			}
		}
		r.bounds = append(r.bounds, bound{operator, version})
	}
	return nil
}

// whole reports whether the rule is about every file of its packages.
func (r rule) whole() bool { return r.bounds == nil && r.semver == nil && r.digest.none() }

func (r rule) names(registry, name string) bool {
	if r.registry != "" && r.registry != registry {
		return false
	}
	pattern := r.name
	switch registry {
	case pypi:
		pattern = pythonName(pattern)
	case crates: // crates.io lets no two names differ only in these
		pattern, name = strings.ReplaceAll(pattern, "_", "-"), strings.ReplaceAll(name, "_", "-")
	}
	// Stars are a pattern's only syntax, and one also matches slashes.
	matched, _ := path.Match(strings.ReplaceAll(pattern, "/", " "), strings.ReplaceAll(strings.ToLower(name), "/", " "))
	return matched
}

// covers reports whether the rule is about a file of a package that it names, or ifUnsure if it cannot tell.
func (r rule) covers(registry, version string, sum digest, ifUnsure bool) bool {
	if !r.digest.none() && r.digest != sum {
		return ifUnsure && r.digest.algorithm != sum.algorithm
	}
	if r.semver != nil {
		parsed, err := semver.NewVersion(version)
		if err != nil {
			return ifUnsure
		}
		return r.semver.Check(parsed)
	}
	for _, b := range r.bounds {
		if holds, ok := b.holds(registry, version); ok && !holds || !ok && !ifUnsure {
			return false
		}
	}
	return true
}

func (b bound) holds(registry, version string) (holds, ok bool) {
	if prefix, wild := strings.CutSuffix(b.version, "*"); wild {
		if registry == golang {
			prefix, version = strings.TrimPrefix(prefix, "v"), strings.TrimPrefix(version, "v")
		}
		stem, dotted := strings.CutSuffix(prefix, ".")
		rest, matches := strings.CutPrefix(withoutEpochUnlessIn(stem, version), stem)
		order, ok := compareVersions(registry, version, stem)
		matches = matches && (!dotted || !startsWithDigit(rest)) || ok && order == 0
		return matches == (b.operator != "!="), true
	}
	order, ok := compareVersions(registry, version, b.version)
	switch {
	case order < 0:
		return b.operator[0] == '<' || b.operator == "!=", ok
	case order > 0:
		return b.operator[0] == '>' || b.operator == "!=", ok
	}
	return strings.HasSuffix(b.operator, "=") && b.operator != "!=", ok
}

// compareVersions orders a version against a rule's bound in the way of its registry, if both can be read.
func compareVersions(registry, version, bound string) (order int, ok bool) {
	switch {
	case registry == pypi:
		return comparePython(version, bound)
	case usesSemver(registry):
		return compareParsed(semver.NewVersion, version, bound)
	}
	a, b := debianVersion(withoutEpochUnlessIn(bound, version)), debianVersion(bound)
	if b.Revision == "" { // the bound stands for every revision
		a.Revision = ""
	}
	return debian.Compare(a, b), true
}

func usesSemver(registry string) bool {
	return registry == npm || registry == golang || registry == crates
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
