package packages

import (
	"fmt"
	"slices"
	"strings"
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
	if r.requireHashes && !sum.strong() {
		return refused("packages.require_hashes is set, and the registry has no SHA-256 or stronger hash for %s", file)
	}
	return nil
}

// pins reports whether an allow list names the hash.
func (r packageRules) pins(sum digest) bool {
	return !sum.none() && slices.ContainsFunc(r.lists, func(l lists) bool {
		return slices.ContainsFunc(l.allow, func(allowing rule) bool { return allowing.digest == sum })
	})
}
