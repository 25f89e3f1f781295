//go:build linux

package vmhost

import (
	"os"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor"
	"github.com/berth-sh/berth/vmhost/internal/userns"
)

// restriction returns the setting of this system that explains why gVisor failed its trial, if one does.
func (r rejection) restriction() *userns.Restriction {
	if r.driver != gvisor.Driver || !strings.HasPrefix(r.why, "a trial boot") {
		return nil
	}
	return systemRestriction()
}

// systemRestriction returns what may keep this process from running gVisor, or nil.
func systemRestriction() *userns.Restriction {
	self, err := os.Executable()
	if err != nil {
		return nil
	}
	return userns.DiagnoseGVisor(os.DirFS("/"), self)
}

func (r rejection) finding() Finding {
	restriction := r.restriction()
	if restriction == nil {
		return Finding{r.String(), Warn, "cannot be used", r.why}
	}
	return Finding{r.String(), Warn, "cannot be used: " + restriction.Cause + " (" + r.why + ")", restriction.Fix}
}
