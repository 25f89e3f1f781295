//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/cli"
	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/vmhost"
)

func doctorCommand() *cobra.Command {
	cmd := cli.NewCommand("doctor", cobra.NoArgs, "Check that this computer can run Berth, and say how to mend it")
	cmd.Long = `Check KVM, the drivers, cgroups, disk, Redis and the bucket, with the settings
that "berth up" would use. It makes trial boots, and builds the default template
if need be. It exits with 1 if any check fails.`
	cmd.Example = `  berth doctor
  berth doctor --snapshots    # with the new VMM installed: which sessions could it not wake?`
	snapshots := cmd.Flags().Bool("snapshots", false, "list the stored sessions that this host cannot load")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withConfig(cmd, func(cmd *cobra.Command, c *config, log *slog.Logger) error {
		masterKey, _ := c.keys("master") // before the first start there is none
		ctx := cmd.Context()
		var findings []vmhost.Finding
		if *snapshots {
			findings = vmhost.ExamineSnapshots(ctx, c.VMHost, c.Data, masterKey, log)
		} else {
			findings = vmhost.Examine(ctx, c.VMHost, c.Data, masterKey, staysOnLoopback(c), log)
			findings = append(findings, examineRedis(ctx, c))
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		err := output.Result(cmd.OutOrStdout(), *asJSON, findings, describeFindings(findings)...)
		if slices.ContainsFunc(findings, func(f vmhost.Finding) bool { return f.Verdict == vmhost.Fail }) {
			return cli.ExitStatus(cli.ExitFailure)
		}
		return err
	}, dataFlag, redisFlag, bucketFlag, driverFlag)
}

// staysOnLoopback reports whether the settings are those of a berth up that only this computer can reach.
// With Redis they may be a vmhost's.
func staysOnLoopback(c *config) bool {
	address, err := net.ResolveTCPAddr("tcp", c.Gateway.Listen)
	return err == nil && isLoopback(address) && c.Redis == ""
}

func examineRedis(ctx context.Context, c *config) vmhost.Finding {
	if c.Redis == "" {
		return vmhost.Finding{Check: "redis", Verdict: vmhost.OK, Detail: "not set; `berth up` needs none"}
	}
	failed := func(err error) vmhost.Finding {
		const fix = "start Redis, or correct the setting redis"
		return vmhost.Finding{Check: "redis", Verdict: vmhost.Fail, Detail: err.Error(), Fix: fix}
	}
	d, err := c.sharedDirectory(ctx)
	if err != nil {
		return failed(err)
	}
	defer d.Close()
	hosts, err := d.Hosts(ctx)
	if err != nil {
		return failed(err)
	}
	detail := fmt.Sprintf("answers, and lists %d vmhosts", len(hosts))
	return vmhost.Finding{Check: "redis", Verdict: vmhost.OK, Detail: detail}
}

func describeFindings(findings []vmhost.Finding) (lines []string) {
	width := 0
	for _, f := range findings {
		width = max(width, len(f.Check))
	}
	for _, f := range findings {
		lines = append(lines, fmt.Sprintf("%-4s  %-*s  %s", f.Verdict, width, f.Check, f.Detail))
		if f.Fix != "" {
			lines = append(lines, fmt.Sprintf("%*s  fix: %s", width+6, "", f.Fix))
		}
	}
	return lines
}
