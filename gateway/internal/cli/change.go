package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
)

func pauseCommand() *cobra.Command {
	cmd := NewCommand("pause ID...", cobra.MinimumNArgs(1), "Put sessions to sleep now")
	cmd.Long = "Put sessions to sleep now, and return once they are stored. The next keystroke wakes one."
	cmd.Example = "  berth pause ID1 ID2"
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return c.changeEach(ctx, c.args, c.PauseSession)
	})
}

func resumeCommand() *cobra.Command {
	cmd := NewCommand("resume ID...", cobra.MinimumNArgs(1), "Wake sessions, or restore crashed ones")
	cmd.Long = `Wake sessions. A crashed session comes back with its newest files. If they are newer
than its last checkpoint, they are booted and its processes are lost.

With --from checkpoint, it goes back to that checkpoint, processes and all, and the newer
files are kept as a snapshot.`
	cmd.Example = `  berth resume ID1 ID2
  berth resume ID --from checkpoint`
	var request protocol.ResumeRequest
	cmd.Flags().Var(trimmedFlag(&request.From), "from", "`files` or checkpoint: what a crashed session goes on from")
	cmd.PreRunE = func(*cobra.Command, []string) error { return request.Validate() }
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return c.bringBack(ctx, func(ctx context.Context, id string) (*protocol.Session, error) {
			return c.ResumeSessionFrom(ctx, id, request.From)
		})
	})
}

func restartCommand() *cobra.Command {
	cmd := NewCommand("restart ID...", cobra.MinimumNArgs(1), "Boot the files of sessions afresh")
	cmd.Long = `Boot the files of running, paused or crashed sessions afresh, as "sudo reboot" in one does.

Their files stay, and their services start again. Their other processes are gone for good.`
	cmd.Example = "  berth restart ID"
	return clientVerb(cmd, func(ctx context.Context, c *call) error { return c.bringBack(ctx, c.RestartSession) })
}

func rescueCommand() *cobra.Command {
	cmd := NewCommand("rescue ID...", cobra.MinimumNArgs(1), "Boot the files of paused or crashed sessions afresh")
	cmd.Long = `Boot the files of paused or crashed sessions, as "berth restart" does, but refuse any that runs.

Their files come back, and their processes are gone. No service starts until the next restart.`
	cmd.Example = "  berth rescue ID"
	return clientVerb(cmd, func(ctx context.Context, c *call) error { return c.bringBack(ctx, c.Rescue) })
}

// bringBack starts each session that the call names, and then says what came back and what was kept aside.
func (c *call) bringBack(ctx context.Context, start func(context.Context, string) (*protocol.Session, error)) error {
	var started []*protocol.Session
	err := c.changeEach(ctx, c.args, func(ctx context.Context, id string) (*protocol.Session, error) {
		session, err := start(ctx, id)
		if err == nil {
			started = append(started, session)
		}
		return session, err
	})
	for _, s := range started {
		if s.Detail != "" {
			output.Notef(c.stderr, "%s: %s", s.ID, s.Detail)
		}
		if s.KeptSnapshot != "" {
			output.Notef(c.stderr, `%s: a state that it did not go on from was kept; `+
				`"berth create --snapshot %s" opens it`, s.ID, s.KeptSnapshot)
		}
	}
	return err
}

func rmCommand() *cobra.Command {
	cmd := NewCommand("rm ID...", cobra.MinimumNArgs(1), "Delete sessions and their files for good")
	cmd.Example = "  berth rm ID1 ID2"
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		const state = string(protocol.StateTerminated)
		return c.each(ctx, c.args, func(id string) (any, string, error) {
			return map[string]string{"id": id, "state": state}, state, c.DeleteSession(ctx, id)
		})
	})
}

func updateCommand() *cobra.Command {
	cmd := NewCommand("update ID...", cobra.MinimumNArgs(1),
		"Change what sessions may reach, their variables, secrets, timeouts and size")
	cmd.Long = `Change sessions, awake or asleep, without waking them.

--allow adds to the allow-list and --deny takes from it. "--allow none" empties it first.

A new --vcpus, --memory or --disk needs --restart, which keeps the files and the services.`
	cmd.Example = `  berth update ID --allow pypi.example.com
  berth update ID --secret GITHUB_TOKEN,host=api.github.com
  berth update ID --remove-secret API_KEY --idle-timeout 5m
  berth update ID --network-mib 20480 --on-incompatible wait
  berth update ID --memory 4096 --disk 20480 --restart`
	request := new(protocol.UpdateRequest)
	given := addSessionFlags(cmd.Flags(), request)
	addLimitFlags(cmd.Flags(), &request.Limits, 1)
	cmd.Flags().BoolVar(&request.Restart, "restart", false, "then boot its files afresh")
	var env map[string]string
	cmd.Flags().Var(pairsFlag(&env), "env", "`KEY=VALUE` for the processes that start from now on; may be repeated")
	unset := cmd.Flags().StringArray("remove-env", nil, "remove the variable `KEY`; may be repeated")
	var deny []string
	cmd.Flags().Var(entriesFlag(&deny), "deny", "take this `ENTRY` off the allow-list; may be repeated")
	removed := cmd.Flags().StringArray("remove-secret", nil, "withdraw the secret `NAME`; may be repeated")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		secrets, err := parseSecrets(*given.secrets)
		if err != nil {
			return err
		}
		request.TTL = given.ttl
		request.Secrets = changes(secrets, *removed)
		request.Env = changes(env, *unset)
		return request.Validate()
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) error {
		return c.changeEach(ctx, c.args, func(ctx context.Context, id string) (*protocol.Session, error) {
			if len(given.allow)+len(deny) > 0 {
				session, err := c.Session(ctx, id)
				if err != nil {
					return nil, err
				}
				request.Network, err = editNetwork(session.Network.Allow, given.allow, deny)
				if err != nil {
					return nil, err
				}
			}
			return c.UpdateSession(ctx, id, *request)
		})
	})
}

// changes returns a map as a PATCH takes it, in which nil removes a key.
func changes[T any](set map[string]T, removed []string) map[string]*T {
	all := map[string]*T{}
	for _, name := range removed {
		all[Trim(name)] = nil
	}
	for name, value := range set {
		all[name] = &value
	}
	return all
}

func editNetwork(list, allow, deny []string) (*protocol.Network, error) {
	for _, entry := range deny {
		name := strings.TrimSuffix(entry, ".")
		i := slices.IndexFunc(list, func(allowed string) bool { return strings.EqualFold(allowed, name) })
		if i < 0 {
			return nil, fmt.Errorf("%q is not on its allow-list, which is %q", entry, list)
		}
		list = slices.Delete(list, i, i+1)
	}
	if slices.Contains(allow, "none") {
		list = nil
	}
	return &protocol.Network{Allow: append(list, withoutNone(allow)...)}, nil
}
