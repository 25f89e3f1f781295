//go:build linux

package vmhost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/tagged"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. Only Fail keeps Berth from running.
const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "fail"
)

// Finding is the outcome of one check.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

func ok(check, format string, args ...any) Finding {
	return Finding{Check: check, Verdict: OK, Detail: fmt.Sprintf(format, args...)}
}

// Examine checks what a vmhost with these settings needs, trial boots included. It is safe beside a running one.
// masterKey is empty where there is none yet.
// loopback is as in [Environment].
func Examine(
	ctx context.Context, config Config, data string, masterKey []byte, loopback bool, log *slog.Logger,
) []Finding {
	kvm := ok("kvm", "/dev/kvm opens; only a trial boot shows that it works")
	if err := openKVM(); err != nil {
		kvm = Finding{"kvm", Warn, "KVM cannot be used", err.Error()}
	}
	offers, drivers := examineDrivers(ctx, config, data, loopback, log)
	return slices.Concat([]Finding{kvm}, drivers, []Finding{
		examineCgroups(offers), examineDisk("data disk", data), examineDisk("cache disk", config.Cache),
		examineBucket(ctx, config, data, masterKey),
	})
}

// examineDrivers has a finding for each runtime that the settings allow. The default one's is "driver".
func examineDrivers(
	ctx context.Context, config Config, data string, loopback bool, log *slog.Logger,
) (offer.List, []Finding) {
	noTemplate := func(err error) []Finding {
		const fix = "install what is named above; `make run` does so on Debian and Ubuntu"
		return []Finding{{"template", Fail, err.Error(), fix}}
	}
	machines, err := trialFolder(data)
	if err != nil {
		return nil, noTemplate(err)
	}
	defer os.RemoveAll(machines)
	root := func(ctx context.Context, maker runtime.RootMaker) (string, error) {
		return template.LocalRoot(ctx, maker, config.Cache, log)
	}
	quiet := slog.New(slog.DiscardHandler)
	trials := trials{config: config, root: root, machines: machines, log: quiet}
	offers, rejected, err := chooser{config: config, loopback: loopback, trials: trials, tryAll: true}.choose(ctx)
	if err != nil {
		return nil, noTemplate(err)
	}
	var findings []Finding
	if len(offers) > 0 {
		dir, err := root(ctx, offers[0])
		if err != nil {
			return nil, noTemplate(err)
		}
		info, _ := image.Image{Dir: dir}.Info() // LocalRoot has checked it
		built := ok("template", "Debian %s, kernel %s, %d packages", info.Suite, info.Kernel, len(info.Packages))
		findings = append(findings, built)
	}
	for _, r := range rejected {
		findings = append(findings, r.finding())
	}
	return offers, append(findings, examineOffers(ctx, offers, config.Isolations)...)
}

func examineOffers(ctx context.Context, offers offer.List, allowed []protocol.Isolation) (findings []Finding) {
	if len(offers) == 0 {
		const fix = "mend one of the above, or set driver and accelerator to auto"
		return []Finding{{"driver", Fail, "nothing that the settings allow can run a machine", fix}}
	}
	usual, err := offers.ForNew(ctx, offer.Need{Allowed: allowed})
	for _, o := range offers {
		p := o.Platform()
		name := candidate{p.Driver, p.Accelerator}.String()
		switch {
		case usual != nil && p == usual.Platform():
		case o.WakeOnly:
			findings = append(findings, ok(name, "%s only wakes the sessions that it stored", p))
		default:
			findings = append(findings, ok(name, "%s is also on offer", p))
		}
	}
	if err != nil {
		detail := "stored sessions wake, but new ones are refused: " + protocol.AsProblem(err).Detail
		return append(findings, Finding{"driver", Fail, detail, "mend one of the above"})
	}
	chosen := ok("driver", "%s", usual.Platform())
	if usual.Platform().Accelerator == runtime.Emulated {
		const fix = "for untrusted code, use gVisor, or Firecracker on a host with working KVM"
		chosen = Finding{"driver", Warn, chosen.Detail + ": " + offer.EmulationWarning, fix}
	}
	return append(findings, chosen)
}

// trialFolder makes a folder under data for the machines of trials.
func trialFolder(data string) (string, error) {
	data, _ = filepath.Abs(data) // fails only with no working folder, and then so does the next step
	if err := os.MkdirAll(data, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(data, "doctor-")
}

// examineCgroups asks the best runtime, unless there is none.
func examineCgroups(offers offer.List) Finding {
	tree := cgroup.Host()
	err := tree.Check()
	if len(offers) > 0 {
		err = offers[0].Confined()
	}
	switch {
	case err != nil:
		const detail = "nothing limits what a machine takes of the host, and limits.cpu_percent is refused"
		return Finding{"cgroups", Warn, detail, err.Error()}
	case tree.Version == 1:
		const detail = "each machine is confined, but by version 1, under which restores are slower"
		return Finding{"cgroups", Warn, detail, "boot with systemd.unified_cgroup_hierarchy=1"}
	}
	return ok("cgroups", "each machine is confined, by version 2")
}

func examineDisk(check, path string) Finding {
	const least, comfortable = 1 << 30, 10 << 30
	var disk unix.Statfs_t
	for existing := path; unix.Statfs(existing, &disk) != nil && existing != filepath.Dir(existing); {
		existing = filepath.Dir(existing)
	}
	free := disk.Bavail * uint64(disk.Bsize)
	finding := ok(check, "%.1f GiB free at %s", float64(free)/(1<<30), path)
	if free < comfortable {
		finding.Verdict, finding.Fix = Warn, "free 10 GiB, or move it to a larger disk with the setting data or cache"
	}
	if free < least {
		finding.Verdict = Fail
	}
	return finding
}

func examineBucket(ctx context.Context, config Config, data string, masterKey []byte) Finding {
	b, err := openBucket(ctx, config, data)
	if err != nil {
		const fix = "check the setting bucket and its credentials; docs/reference/buckets.md lists the stores that work"
		return Finding{"bucket", Fail, err.Error(), fix}
	}
	err = snapshot.CheckKeys(ctx, b)
	if errors.Is(err, snapshot.ErrMissingKey) {
		const fix = "copy what is missing back into the bucket; if a tenant's key is lost for good, delete that tenant"
		return Finding{"bucket", Fail, err.Error(), fix}
	}
	if err != nil {
		return Finding{"bucket", Fail, err.Error(), "check that the bucket's credentials allow listing and reading"}
	}
	keys, err := existingKeys(ctx, b, masterKey)
	if err != nil {
		return Finding{"bucket", Fail, err.Error(), "give this host the master.key that the others have"}
	}
	if keys != nil && !keys.Tagged() {
		const fix = "if you are upgrading a cluster or have restored a backup, " +
			"stop every vmhost and run `berth migrate`"
		return Finding{"bucket", Warn, "it is in the first release's format", fix}
	}
	return ok("bucket", "conditional writes work at %s", bucketName(config, data))
}

// existingKeys returns nil if there is no master key, or no vmhost has used the bucket.
func existingKeys(ctx context.Context, b bucket.Bucket, masterKey []byte) (*snapshot.Store, error) {
	if len(masterKey) == 0 {
		return nil, nil
	}
	keys, err := snapshot.OpenUsed(ctx, b, masterKey)
	if errors.Is(err, snapshot.ErrUnused) {
		return nil, nil
	}
	return keys, err
}

// examinedRecords checks tags as a vmhost does, in a bucket that has them.
func examinedRecords(ctx context.Context, config Config, data string, masterKey []byte) (record.Store, error) {
	b, err := openBucket(ctx, config, data)
	if err != nil {
		return record.Store{}, err
	}
	keys, err := existingKeys(ctx, b, masterKey)
	if keys != nil && keys.Tagged() {
		b = tagged.Bucket(b, keys.TagKey())
	}
	return record.Store{Bucket: b}, err
}

// ExamineSnapshots has a finding for each stored session that a vmhost with these settings could not wake.
func ExamineSnapshots(ctx context.Context, config Config, data string, masterKey []byte, log *slog.Logger) []Finding {
	offers, findings := examineDrivers(ctx, config, data, false, log)
	if len(offers) == 0 {
		return findings
	}
	findings = nil
	total := 0
	examine := func(r record.Record) {
		total++
		name := r.Tenant + "/" + r.ID
		if r.Reason == protocol.ReasonUnreadable {
			const fix = "use the release that wrote it, or restore it from a backup"
			findings = append(findings, Finding{name, Fail, r.Detail, fix})
		} else if _, err := offers.Loading(ctx, r.Origin); err != nil {
			fix := fmt.Sprintf("keep a host with %s until the session is deleted", r.Origin.Platform)
			findings = append(findings, Finding{name, Fail, protocol.AsProblem(err).Detail, fix})
		}
	}
	records, err := examinedRecords(ctx, config, data, masterKey)
	if err == nil {
		err = records.Each(ctx, examine)
	}
	if err != nil {
		return append(findings, Finding{"bucket", Fail, err.Error(), "run `berth doctor`"})
	}
	loadable := total - len(findings)
	return append(findings, ok("snapshots", "%d of %d sessions can be loaded by this host", loadable, total))
}
