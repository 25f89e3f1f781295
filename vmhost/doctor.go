//go:build linux

package vmhost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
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

// Examine checks what a vmhost with these settings needs, trial boots included. It is safe beside a running one.
// masterKey is empty where there is none yet.
func Examine(ctx context.Context, config Config, data string, masterKey []byte, log *slog.Logger) []Finding {
	kvm := Finding{Check: "kvm", Verdict: OK, Detail: "/dev/kvm opens; only a trial boot shows that it works"}
	if err := openKVM(); err != nil {
		kvm = Finding{Check: "kvm", Verdict: Warn, Detail: "KVM cannot be used", Fix: err.Error()}
	}
	driver, drivers := examineDrivers(ctx, config, data, log)
	findings := append([]Finding{kvm}, drivers...)
	return append(findings, examineCgroups(driver), examineDisk("data disk", data), examineDisk("cache disk", config.Cache), examineBucket(ctx, config, data, masterKey))
}

func examineDrivers(ctx context.Context, config Config, data string, log *slog.Logger) (runtime.Runtime, []Finding) {
	img, err := template.BuildDefault(ctx, config.Cache, log)
	if err == nil {
		_, err = template.Agent()
	}
	var root, machines string
	if err == nil {
		root, err = template.LocalRoot(ctx, microvm.Roots{}, config.Cache, log)
	}
	if err == nil {
		if err = os.MkdirAll(data, 0o700); err == nil {
			machines, err = os.MkdirTemp(data, "doctor-")
		}
	}
	if err != nil {
		return nil, []Finding{{"template", Fail, err.Error(), "install what is named above; `make run` does so on Debian and Ubuntu"}}
	}
	defer os.RemoveAll(machines)
	info, _ := img.Info() // BuildDefault has checked it
	findings := []Finding{{Check: "template", Verdict: OK, Detail: fmt.Sprintf("Debian %s, kernel %s, %d packages", info.Suite, info.Kernel, len(info.Packages))}}

	machines, _ = filepath.Abs(machines) // fails only with no working folder, and then so does the boot
	driver, rejected, err := chooser{config: config, root: root, machines: machines, log: slog.New(slog.DiscardHandler)}.choose(ctx)
	for _, r := range rejected {
		findings = append(findings, Finding{r.String(), Warn, "cannot be used", r.why.Error()})
	}
	if err != nil {
		return nil, append(findings, Finding{"driver", Fail, "nothing that the settings allow can run a machine", "mend one of the above, or set driver and accelerator to auto"})
	}
	chosen := Finding{Check: "driver", Verdict: OK, Detail: driver.Platform().String()}
	if driver.Platform().Accelerator == runtime.Emulated {
		chosen = Finding{"driver", Warn, chosen.Detail + ": " + emulationWarning, "for untrusted code, use a host with working KVM, and Firecracker"}
	}
	return driver, append(findings, chosen)
}

// examineCgroups asks the driver, unless there is none.
func examineCgroups(driver runtime.Runtime) Finding {
	tree := cgroup.Host()
	err := tree.Check()
	if driver != nil {
		err = driver.Confined()
	}
	switch {
	case err != nil:
		return Finding{"cgroups", Warn, "VMMs are not confined on the host, and limits.cpu_percent is refused", err.Error()}
	case tree.Version == 1:
		return Finding{"cgroups", Warn, "each VMM is confined, but by version 1, under which restores are slower", "boot with systemd.unified_cgroup_hierarchy=1"}
	}
	return Finding{Check: "cgroups", Verdict: OK, Detail: "each VMM is confined, by version 2"}
}

func examineDisk(check, path string) Finding {
	const least, comfortable = 1 << 30, 10 << 30
	var disk unix.Statfs_t
	for existing := path; unix.Statfs(existing, &disk) != nil && existing != filepath.Dir(existing); {
		existing = filepath.Dir(existing)
	}
	free := disk.Bavail * uint64(disk.Bsize)
	finding := Finding{Check: check, Verdict: OK, Detail: fmt.Sprintf("%.1f GiB free at %s", float64(free)/(1<<30), path)}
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
		return Finding{"bucket", Fail, err.Error(), "check the setting bucket and its credentials; docs/buckets.md lists the stores that work"}
	}
	keys, err := existingKeys(ctx, b, masterKey)
	if err != nil {
		return Finding{"bucket", Fail, err.Error(), "give this host the master.key that the others have"}
	}
	if keys != nil && !keys.Tagged() {
		return Finding{"bucket", Warn, "it is in the first release's format", "if you are upgrading a cluster or have restored a backup, stop every vmhost and run `berth migrate`"}
	}
	return Finding{Check: "bucket", Verdict: OK, Detail: "conditional writes work at " + bucket.Redact(bucketURL(config, data))}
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
	driver, findings := examineDrivers(ctx, config, data, log)
	if driver == nil {
		return findings
	}
	findings = nil
	loadable := 0
	records, err := examinedRecords(ctx, config, data, masterKey)
	if err == nil {
		err = records.Each(ctx, func(r record.Record) {
			name := r.Tenant + "/" + r.ID
			if r.Reason == protocol.ReasonUnreadable {
				findings = append(findings, Finding{name, Fail, r.Detail, "use the release that wrote it, or restore it from a backup"})
			} else if err := r.Origin.LoadsOn(driver.Platform()); err != nil {
				findings = append(findings, Finding{name, Fail, protocol.AsProblem(err).Detail, "keep a host with " + r.Origin.Platform.String() + " until the session is deleted"})
			} else {
				loadable++
			}
		})
	}
	if err != nil {
		return append(findings, Finding{"bucket", Fail, err.Error(), "run `berth doctor`"})
	}
	return append(findings, Finding{Check: "snapshots", Verdict: OK, Detail: fmt.Sprintf("%d of %d sessions can be loaded by %s", loadable, loadable+len(findings), driver.Platform())})
}
