package packages

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// lists are the operator's, or a session's.
type lists struct {
	whose       string
	allow, deny []rule
}

func parseLists(whose string, allow, deny []string) (lists, error) {
	rules := make([]rule, 0, len(allow)+len(deny))
	which := "allow"
	for i, entry := range slices.Concat(allow, deny) {
		if i == len(allow) {
			which = "deny"
		}
		r, err := parseRule(strings.TrimSpace(entry))
		if err != nil {
			return lists{}, fmt.Errorf("%.80q in %s %s list: %w", entry, whose, which, err)
		}
		rules = append(rules, r)
	}
	return lists{whose: whose, allow: rules[:len(allow)], deny: rules[len(allow):]}, nil
}

// A ruleSet is all that binds a session. A file must pass each of its lists.
type ruleSet struct {
	lists         []lists
	requireHashes bool
}

// checkRegistry closes a registry other than the base ones if an allow list does not name it. The session's network
// then decides on its hosts. The error is a problem.
func (s ruleSet) checkRegistry(registry string) error {
	if slices.Contains(baseRegistries, registry) {
		return nil
	}
	for _, l := range s.lists {
		if len(l.allow) > 0 && !slices.ContainsFunc(l.allow, func(r rule) bool { return r.registry == registry }) {
			return protocol.ErrPackageDenied.Errorf(
				"%s packages.allow has no entry that starts with '%s:'", l.whose, registry)
		}
	}
	return nil
}

// packageRules are the part of a ruleSet that bears on one package. An allow list that had entries still has some.
type packageRules struct {
	ruleSet
	registry, name string
}

// forPackage refuses a package whose name is enough for that, so that no upstream hears of it.
func (s ruleSet) forPackage(registry, name string) (packageRules, error) {
	naming := func(rules []rule) []rule {
		return slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return !r.names(registry, name) })
	}
	found := packageRules{ruleSet{requireHashes: s.requireHashes}, registry, name}
	for _, l := range s.lists {
		exclusive := len(l.allow) > 0
		l.allow, l.deny = naming(l.allow), naming(l.deny)
		if !slices.Contains(baseRegistries, registry) {
			l.allow = slices.DeleteFunc(l.allow, func(r rule) bool { return r.registry == "" })
		}
		if i := slices.IndexFunc(l.deny, rule.whole); i >= 0 {
			return packageRules{}, refused("%s is denied by '%s' in %s packages.deny", name, l.deny[i].text, l.whose)
		}
		if exclusive && len(l.allow) == 0 {
			return packageRules{}, refused("%s is not in %s packages.allow", name, l.whose)
		}
		found.lists = append(found.lists, l)
	}
	return found, nil
}

// denies reports whether a deny list has the package, in all its versions.
func (s ruleSet) denies(registry, name string) bool {
	return slices.ContainsFunc(s.lists, func(l lists) bool {
		return slices.ContainsFunc(l.deny, func(r rule) bool { return r.whole() && r.names(registry, name) })
	})
}

// allowsBelow reports whether an entry of an allow list starts with the name and a slash.
func (s ruleSet) allowsBelow(registry, name string) bool {
	isBelow := func(r rule) bool {
		return r.registry == registry && strings.HasPrefix(r.name, strings.ToLower(name)+"/")
	}
	return slices.ContainsFunc(s.lists, func(l lists) bool { return slices.ContainsFunc(l.allow, isBelow) })
}

// check refuses a file of the package, or not. What a rule cannot tell counts against the file.
func (r packageRules) check(version string, sum digest) error {
	denies := func(entry rule) bool { return entry.covers(r.registry, version, sum, true) }
	allows := func(entry rule) bool { return entry.covers(r.registry, version, sum, false) }
	file := r.name + " " + version
	for _, l := range r.lists {
		if i := slices.IndexFunc(l.deny, denies); i >= 0 {
			return refused("%s is denied by '%s' in %s packages.deny", file, l.deny[i].text, l.whose)
		}
		if len(l.allow) > 0 && !slices.ContainsFunc(l.allow, allows) {
			return refused("%s does not match '%s' in %s packages.allow", file, l.allow[0].text, l.whose)
		}
	}
	return r.checkHashed(file, sum)
}

func (r packageRules) checkHashed(file string, sum digest) error {
	if r.requireHashes && !sum.strong() {
		return refused("packages.require_hashes is set, and the registry has no SHA-256 or stronger hash for %s", file)
	}
	return nil
}

// checkVersion refuses a version if check would whatever its hash.
func (r packageRules) checkVersion(version string) error {
	loose := packageRules{registry: r.registry, name: r.name}
	for _, l := range r.lists {
		l.deny = slices.DeleteFunc(slices.Clone(l.deny), func(entry rule) bool { return !entry.digest.none() })
		l.allow = slices.Clone(l.allow)
		for i := range l.allow {
			l.allow[i].digest = digest{}
		}
		loose.lists = append(loose.lists, l)
	}
	return loose.check(version, digest{})
}

// checkPinned refuses to let a tool learn a hash from the registry under require_hashes: the lockfile has to bring
// it, or an allow list.
func (r packageRules) checkPinned(sum digest, lockfile string) error {
	if !r.requireHashes || r.pins(sum) {
		return nil
	}
	return refused("packages.require_hashes is set, so %s must come from %s or have its hash in packages.allow",
		r.name, lockfile)
}

// pins reports whether an allow list names the hash.
func (r packageRules) pins(sum digest) bool {
	return !sum.none() && slices.ContainsFunc(r.lists, func(l lists) bool {
		return slices.ContainsFunc(l.allow, func(allowing rule) bool { return allowing.digest == sum })
	})
}
