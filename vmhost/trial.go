//go:build linux

package vmhost

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// trialTimeout is several times what a boot takes under working KVM.
const trialTimeout = 10 * time.Second

// trials finds out whether a runtime works by booting a machine: /dev/kvm can open where no guest will run, and a
// system can forbid what gVisor needs.
type trials struct {
	config Config
	// root returns the folder of the default template's root. It is called only when there is a machine to boot.
	root     func(context.Context, runtime.RootMaker) (string, error)
	machines string
	log      *slog.Logger
	// remember trusts a trial made since this host booted. One made now is kept either way.
	remember bool
}

// run returns why a runtime does not work, if it does not. An error is no verdict.
// A patient trial waits longer, and trusts no earlier failure.
func (t trials) run(ctx context.Context, rt runtime.Runtime, patient bool) (failure string, err error) {
	bootID := vmm.BootID()
	restriction := systemRestriction() // a trial says nothing of a process that is restricted differently
	conditions := fmt.Appendf(nil, "%d %s %s %v", os.Geteuid(), rt.Platform(), t.config.Jailer, restriction)
	identity := sha256.Sum256(conditions)
	memo := filepath.Join(t.config.Cache, "trials-v1", fmt.Sprintf("%x", identity[:8]))
	content, _ := os.ReadFile(memo)
	if failure, known := strings.CutPrefix(string(content), bootID+"\n"); known && bootID != "" && t.remember {
		if failure == "" {
			return "", nil
		}
		if !patient {
			return failure + " (`berth doctor` tries again)", nil
		}
	}

	root, err := t.root(ctx, rt)
	if err != nil {
		return "", fmt.Errorf("make the default template: %w", err)
	}
	timeout := trialTimeout
	if patient {
		timeout = max(timeout, t.config.HangTimeout.Std())
	}
	failure = t.boot(ctx, rt, root, timeout)
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if os.MkdirAll(filepath.Dir(memo), 0o700) == nil {
		_ = os.WriteFile(memo, []byte(bootID+"\n"+failure), 0o600) // or the next start tries again
	}
	return failure, nil
}

func (t trials) boot(ctx context.Context, rt runtime.Runtime, root string, timeout time.Duration) (failure string) {
	with := "gVisor"
	if rt.Platform().Accelerator == runtime.KVM {
		with = "KVM"
	}
	t.log.Info("trying a boot with "+with, "driver", rt.Platform().Driver, "for_at_most", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	base := template.Base{Runtime: rt, Root: root, Shape: runtime.Shape{VCPUs: 1, MemoryMiB: 256, DiskMiB: 64}}
	err := base.Trial(ctx, t.machines)
	switch {
	case err == nil:
		return ""
	case ctx.Err() != nil:
		return fmt.Sprintf("a trial boot gave no answer in %s, so %s does not work here", timeout, with)
	}
	return fmt.Sprintf("a trial boot failed: %v", err)
}
