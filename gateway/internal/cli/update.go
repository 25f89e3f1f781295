package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func updateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update ID...",
		Short: "Change what sessions may reach, their secrets and their timeouts",
		Long: `Change sessions, awake or asleep, without waking them.

--allow adds to the allow-list and --deny takes from it. "--allow none" empties it first.`,
		Example: `  berth update ID --allow pypi.example.com
  berth update ID --secret GITHUB_TOKEN,host=api.github.com
  berth update ID --remove-secret API_KEY --idle-timeout 5m`,
		Args: cobra.MinimumNArgs(1),
	}
	flags := cmd.Flags()
	access := addAccessFlags(flags)
	deny := flags.StringArray("deny", nil, "take this `ENTRY` off the allow-list; may be repeated")
	removed := flags.StringArray("remove-secret", nil, "withdraw the secret `NAME`; may be repeated")
	var idle, job, ttl, checkpoint durationFlag
	flags.Var(&idle, "idle-timeout", "sleep after this long with nothing to do; 0 is never")
	flags.Var(&job, "job-timeout", "how long a quiet job in a terminal keeps the session awake")
	flags.Var(&ttl, "ttl", "delete it this long after it was created; 0 is never")
	flags.Var(&checkpoint, "checkpoint-interval", "how often to store it while it stays awake; 0 is never")
	onCrash := flags.String("on-crash", "", "`wait` for a resume, or restore unasked")

	var request protocol.UpdateRequest
	cmd.PreRunE = func(*cobra.Command, []string) error {
		secrets, err := access.secrets()
		request = protocol.UpdateRequest{
			IdleTimeout: idle.value, JobTimeout: job.value, TTL: ttl.value, CheckpointInterval: checkpoint.value,
			OnCrash: protocol.OnCrash(*onCrash), Secrets: map[string]*protocol.Secret{},
		}
		for _, name := range *removed {
			request.Secrets[TrimPasted(name)] = nil
		}
		for name, secret := range secrets {
			request.Secrets[name] = &secret
		}
		return cmp.Or(err, request.Validate())
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, ids []string) error {
		return changeEach(cmd, r, ids, func(ctx context.Context, id string) (*protocol.Session, error) {
			if len(*access.allow)+len(*deny) > 0 {
				session, err := r.Session(ctx, id)
				if err != nil {
					return nil, err
				}
				if request.Network, err = editNetwork(session.Network.Allow, access, *deny); err != nil {
					return nil, err
				}
			}
			return r.UpdateSession(ctx, id, request)
		})
	})
}

func editNetwork(allow []string, access accessFlags, deny []string) (*protocol.Network, error) {
	for _, entry := range splitEntries(deny) {
		i := slices.IndexFunc(allow, func(allowed string) bool { return strings.EqualFold(allowed, strings.TrimSuffix(entry, ".")) })
		if i < 0 {
			return nil, fmt.Errorf("%q is not on its allow-list, which is %q", entry, allow)
		}
		allow = slices.Delete(allow, i, i+1)
	}
	if slices.Contains(splitEntries(*access.allow), "none") {
		allow = nil
	}
	if added := access.network(); added != nil {
		allow = append(allow, added.Allow...)
	}
	return &protocol.Network{Allow: allow}, nil
}
