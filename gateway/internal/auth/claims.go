package auth

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	maxSubjectBytes = 256
	maxMint         = 1<<53 - 1 // what a JSON number holds exactly
	scopeNames      = "sessions, admin, attach, watch or operator"
	// subjectIssuerClaim lets one of Berth's own tokens speak for a user of an outside issuer.
	subjectIssuerClaim = "sub_issuer"
)

var (
	knownScopes = []protocol.Scope{
		protocol.ScopeSessions, protocol.ScopeAdmin, protocol.ScopeAttach, protocol.ScopeWatch, protocol.ScopeOperator,
	}
	subjectRule = fmt.Sprintf("1 to %d bytes of text without control characters", maxSubjectBytes)
	nameRule    = fmt.Sprintf("1 to %d letters, digits, '_', '-' or '.', and start with a letter or digit",
		protocol.MaxNameBytes)
)

// principal reads the claims of a token whose signature has been verified.
func (i Issuer) principal(claims map[string]any) (p cluster.Principal, err error) {
	names := i.Claims.withDefaults()
	var ok bool
	p.Subject, ok = textClaim(claims, names.Subject)
	if !ok || !validSubject(p.Subject) {
		return p, badClaim(names.Subject, subjectRule)
	}
	p.Issuer = i.Issuer
	tenant, ok := textClaim(claims, names.Tenant)
	p.Tenant = cmp.Or(tenant, i.DefaultTenant)
	if !ok || !protocol.ValidName(p.Tenant) {
		return p, badClaim(names.Tenant, nameRule)
	}
	if !i.allowsTenant(p.Tenant) {
		return p, protocol.ErrForbidden.Errorf(
			"the token's issuer may not speak for the tenant that it names: see its allowed_tenants")
	}
	p.Session, ok = textClaim(claims, names.Session)
	if !ok || p.Session != "" && !protocol.ValidName(p.Session) {
		return p, badClaim(names.Session, "the id of a session")
	}
	if i.Issuer == ownName {
		if err := readOwnClaims(claims, &p); err != nil {
			return p, err
		}
	}

	granted, err := i.scopes(claims, names)
	if err != nil {
		return p, err
	}
	if len(granted) == 0 {
		return p, allowsNothing("its %s claim needs %s", names.Scope, scopeNames)
	}
	if !slices.ContainsFunc(granted, i.allowsScope) {
		return p, allowsNothing("its issuer may not grant the scopes that it names; see its allowed_scopes")
	}
	for _, scope := range granted {
		if i.allowsScope(scope) && !p.Has(scope) && (p.Session != "" || !needsSession(scope)) {
			p.Scopes = append(p.Scopes, scope)
		}
	}
	if len(p.Scopes) == 0 {
		return p, allowsNothing("attach and watch need a %s claim", names.Session)
	}
	return p, nil
}

// readOwnClaims reads what only Berth's own tokens may say.
func readOwnClaims(claims map[string]any, p *cluster.Principal) error {
	issuer, ok := textClaim(claims, subjectIssuerClaim)
	if !ok {
		return badClaim(subjectIssuerClaim, "the name of an issuer")
	}
	p.Issuer = cmp.Or(issuer, ownName)
	if claims["mint"] == nil {
		return nil
	}
	mint, ok := claims["mint"].(float64)
	if !ok || mint < 0 || mint > maxMint || mint != math.Trunc(mint) {
		return badClaim("mint", "a whole number")
	}
	p.Mint = int(mint)
	return nil
}

// checkAudience refuses a token that was issued for something other than Berth.
func (i Issuer) checkAudience(claims map[string]any) error {
	name := i.Claims.withDefaults().Audience
	audiences, _ := listClaim(claims, name)
	if !slices.Contains(audiences, i.Audience) {
		return protocol.ErrTokenInvalid.Errorf("the token's %s claim must include %q", name, i.Audience)
	}
	return nil
}

// scopes returns what the scope claim and the groups grant. The defaults apply
// only where those are silent, so they never widen a narrow token.
func (i Issuer) scopes(claims map[string]any, names ClaimNames) ([]protocol.Scope, error) {
	claimed, ok := listClaim(claims, names.Scope)
	if !ok {
		return nil, badClaim(names.Scope, "a string or a list of strings")
	}
	if text, ok := findClaim(claims, names.Scope).(string); ok {
		claimed = strings.Fields(text)
	}
	var granted []protocol.Scope
	for _, name := range claimed {
		if scope := protocol.Scope(name); slices.Contains(knownScopes, scope) {
			granted = append(granted, scope)
		}
	}
	if len(i.GroupScopes) > 0 {
		groups, ok := listClaim(claims, names.Groups)
		if !ok {
			return nil, badClaim(names.Groups, "a string or a list of strings")
		}
		for _, group := range groups {
			granted = append(granted, i.GroupScopes[group]...)
		}
	}
	if len(granted) == 0 {
		return i.DefaultScopes, nil
	}
	return granted, nil
}

func findClaim(claims map[string]any, name string) any {
	if value, ok := claims[name]; ok {
		return value
	}
	outer, rest, _ := strings.Cut(name, ".")
	if inner, ok := claims[outer].(map[string]any); ok {
		return findClaim(inner, rest)
	}
	return nil
}

// textClaim reads an absent claim as empty. It reports false for one of another type.
func textClaim(claims map[string]any, name string) (string, bool) {
	value := findClaim(claims, name)
	text, ok := value.(string)
	return text, ok || value == nil
}

// listClaim is like textClaim, and reads a string as a list of one.
func listClaim(claims map[string]any, name string) (list []string, ok bool) {
	switch value := findClaim(claims, name).(type) {
	case nil:
		return nil, true
	case string:
		return []string{value}, true
	case []any:
		for _, item := range value {
			text, ok := item.(string)
			if !ok {
				return nil, false
			}
			list = append(list, text)
		}
		return list, true
	}
	return nil, false
}

func allowsNothing(why string, args ...any) error {
	return protocol.ErrForbidden.Errorf("the token allows nothing: %s", fmt.Sprintf(why, args...))
}

func badClaim(name, rule string) error {
	return protocol.ErrTokenInvalid.Errorf("the token's %s claim must be %s", name, rule)
}

func validSubject(subject string) bool {
	return subject != "" && len(subject) <= maxSubjectBytes &&
		utf8.ValidString(subject) && !strings.ContainsFunc(subject, unicode.IsControl)
}

func needsSession(scope protocol.Scope) bool {
	return scope == protocol.ScopeAttach || scope == protocol.ScopeWatch
}

func checkScopes(scopes []protocol.Scope) error {
	for _, scope := range scopes {
		if !slices.Contains(knownScopes, scope) {
			return fmt.Errorf("scope %.40q is not %s", scope, scopeNames)
		}
	}
	return nil
}
