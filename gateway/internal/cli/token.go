package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func tokenCommand() *cobra.Command {
	cmd := NewCommand("token", cobra.NoArgs, "Sign a token with a gateway's key")
	cmd.Long = "Sign a token with a gateway's key, and print it. The key is created if there is none."
	cmd.Example = `  export BERTH_TOKEN=$(berth token)
  berth token --sub ci --scope sessions --ttl 24h
  berth token --scope watch --session ID
  export E2B_API_KEY=$(berth token --e2b --ttl 720h)`
	flags := cmd.Flags()
	data := flags.String("data", "", dataFlagUsage)
	keyFile := flags.String("key-file", "", "the signing key (default keys/token.key in the data folder)")
	tenant := flags.String("tenant", localTenant, "the tenant")
	subject := flags.String("sub", localSubject, "who the token is for")
	issuer := flags.String("issuer", cluster.OwnIssuer, "the issuer whose user that is")
	scopes := flags.StringSlice("scope", []string{string(protocol.ScopeAdmin)},
		"sessions, admin, attach, watch or operator; may be repeated")
	session := flags.String("session", "", "the one session that the token is good for")
	ttl := protocol.Duration(localTokenTTL)
	flags.Var(durationFlag(&ttl), "ttl", fmt.Sprintf("how long the token lasts (default %s)", ttl))
	forE2B := flags.Bool("e2b", false, "print it as an API key for E2B's SDKs")
	asJSON := flags.Bool("json", false, jsonFlagUsage)

	var principal cluster.Principal
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if ttl.Std() < time.Second {
			return usageErrorf("--ttl must be at least 1s")
		}
		principal, err = tokenPrincipal(*tenant, *issuer, *subject, *session, *scopes)
		return err
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		path := *keyFile
		if path == "" {
			dir, err := ChooseDataDir(*data)
			if err != nil {
				return err
			}
			path = KeyFile(dir, "token")
		}
		content, created, err := keyfile.LoadOrCreate(path)
		if err != nil {
			return err
		}
		if created {
			output.Notef(cmd.ErrOrStderr(), "created the signing key %s", path)
		}
		keys, err := keyfile.Split(path, content)
		if err != nil {
			return err
		}
		token, expires, err := auth.Sign(keys[0], principal, ttl.Std())
		if err != nil {
			return err
		}
		if *forE2B {
			token = auth.APIKey(token)
		}
		return output.Result(cmd.OutOrStdout(), *asJSON, map[string]any{"token": token, "expires_at": expires}, token)
	}
	return cmd
}

// tokenPrincipal refuses claims that would make a useless token.
func tokenPrincipal(tenant, issuer, subject, session string, scopes []string) (cluster.Principal, error) {
	owner := cluster.Owner{Issuer: Trim(issuer), Subject: Trim(subject)}
	p := cluster.Principal{Tenant: Trim(tenant), Owner: owner, Session: Trim(session)}
	if p.Issuer == "" || p.Subject == "" || len(scopes) == 0 {
		return p, usageErrorf("--issuer, --sub and --scope cannot be empty")
	}
	for _, name := range scopes {
		scope := protocol.Scope(Trim(name))
		switch scope {
		case protocol.ScopeSessions, protocol.ScopeAdmin, protocol.ScopeOperator:
		case protocol.ScopeAttach, protocol.ScopeWatch:
			if p.Session == "" {
				return p, usageErrorf("--scope %s needs --session", scope)
			}
		default:
			return p, usageErrorf("--scope is sessions, admin, attach, watch or operator, not %.40q", name)
		}
		p.Scopes = append(p.Scopes, scope)
	}
	if p.Session != "" {
		if err := protocol.CheckName("--session", p.Session); err != nil {
			return p, err
		}
	}
	return p, protocol.CheckName("--tenant", p.Tenant)
}
