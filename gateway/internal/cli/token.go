package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Sign a token with a gateway's key",
		Long:  "Sign a token with a gateway's key, and print it. The key is created if there is none.",
		Example: `  export BERTH_TOKEN=$(berth token)
  berth token --sub ci --scope sessions --ttl 24h
  berth token --scope watch --session ID`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	data := flags.String("data", "", dataFlagUsage)
	keyFile := flags.String("key-file", "", "the signing key (default keys/token.key in the data folder)")
	tenant := flags.String("tenant", localTenant, "the tenant")
	subject := flags.String("sub", localSubject, "who the token is for")
	issuer := flags.String("issuer", cluster.OwnIssuer, "the issuer whose user that is")
	scopes := flags.StringSlice("scope", []string{string(protocol.ScopeAdmin)}, "sessions, admin, attach, watch or operator; may be repeated")
	session := flags.String("session", "", "the one session that the token is good for")
	ttl := durationFlag{new(protocol.Duration(localTokenTTL))}
	flags.Var(&ttl, "ttl", "how long the token lasts")
	asJSON := flags.Bool("json", false, "print JSON, for scripts")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		principal, err := tokenPrincipal(*tenant, *issuer, *subject, *session, *scopes)
		if err != nil {
			return usageError{err}
		}
		if ttl.value.Std() < time.Second {
			return usageErrorf("--ttl must be at least 1s")
		}
		path := *keyFile
		if path == "" {
			dir, err := ChooseDataDir(*data)
			if err != nil {
				return err
			}
			path = LocalKeyFile(dir)
		}
		_, created, err := keyfile.LoadOrCreate(path)
		if err != nil {
			return err
		}
		if created {
			notef(cmd.ErrOrStderr(), "created the signing key %s", path)
		}
		keys, err := keyfile.LoadAll(path)
		if err != nil {
			return err
		}
		token, expires, err := auth.Sign(keys[0], principal, ttl.value.Std())
		if err != nil {
			return err
		}
		if *asJSON {
			return PrintJSON(cmd.OutOrStdout(), map[string]any{"token": token, "expires_at": expires})
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
		return err
	}
	return cmd
}

// tokenPrincipal refuses claims that would make a useless token.
func tokenPrincipal(tenant, issuer, subject, session string, scopes []string) (cluster.Principal, error) {
	owner := cluster.Owner{Issuer: TrimPasted(issuer), Subject: TrimPasted(subject)}
	p := cluster.Principal{Tenant: TrimPasted(tenant), Owner: owner, Session: TrimPasted(session)}
	if p.Issuer == "" || p.Subject == "" || len(scopes) == 0 {
		return p, usageErrorf("--issuer, --sub and --scope cannot be empty")
	}
	for _, name := range scopes {
		scope := protocol.Scope(TrimPasted(name))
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
