package packages

import (
	"fmt"
	"slices"
)

// lists are the operator's, or a session's.
type lists struct {
	whose       string
	allow, deny []rule
	// exclusive is true if the allow list had entries.
	exclusive bool
}

func parseLists(whose string, allow, deny []string) (l lists, err error) {
	parse := func(which string, entries []string) (rules []rule, err error) {
		for _, entry := range entries {
			r, err := parseRule(trim(entry))
			if err != nil {
				return nil, fmt.Errorf("%.80q in %s %s list: %w", entry, whose, which, err)
			}
			rules = append(rules, r)
		}
		return rules, nil
	}
	l = lists{whose: whose, exclusive: len(allow) > 0}
	if l.allow, err = parse("allow", allow); err == nil {
		l.deny, err = parse("deny", deny)
	}
	return l, err
}

// A rulebook is all that binds a session. A file must pass each of its lists.
type rulebook struct {
	lists         []lists
	requireHashes bool
}

// A ruling is the part of a rulebook that bears on one package.
type ruling struct {
	rulebook
	registry, name string
}

// about refuses a package whose name is enough for that, so that no upstream hears of it.
func (b rulebook) about(registry, name string) (ruling, error) {
	naming := func(rules []rule) (named []rule) {
		for _, r := range rules {
			if r.names(registry, name) {
				named = append(named, r)
			}
		}
		return named
	}
	found := ruling{rulebook{requireHashes: b.requireHashes}, registry, name}
	for _, l := range b.lists {
		l.allow, l.deny = naming(l.allow), naming(l.deny)
		if i := slices.IndexFunc(l.deny, rule.whole); i >= 0 {
			return ruling{}, refused("%s is denied by '%s' in %s packages.deny", name, l.deny[i].text, l.whose)
		}
		if l.exclusive && l.allow == nil {
			return ruling{}, refused("%s is not in %s packages.allow", name, l.whose)
		}
		found.lists = append(found.lists, l)
	}
	return found, nil
}

// judge refuses a file of the package, or not. What a rule cannot tell counts against the file.
func (r ruling) judge(version string, sum digest) error {
	for _, l := range r.lists {
		for _, denying := range l.deny {
			if denying.covers(r.registry, version, sum, true) {
				return refused("%s %s is denied by '%s' in %s packages.deny", r.name, version, denying.text, l.whose)
			}
		}
		if l.exclusive && !slices.ContainsFunc(l.allow, func(allowing rule) bool { return allowing.covers(r.registry, version, sum, false) }) {
			return refused("%s %s does not match '%s' in %s packages.allow", r.name, version, l.allow[0].text, l.whose)
		}
	}
	if r.requireHashes && !sum.strong() {
		return refused("packages.require_hashes is set, and the registry has no SHA-256 or stronger hash for %s %s", r.name, version)
	}
	return nil
}

// pins reports whether an allow list names the hash.
func (r ruling) pins(sum digest) bool {
	return !sum.none() && slices.ContainsFunc(r.lists, func(l lists) bool {
		return slices.ContainsFunc(l.allow, func(allowing rule) bool { return allowing.digest == sum })
	})
}
