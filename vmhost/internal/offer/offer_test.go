package offer

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

const microVM, gVisor = protocol.IsolationMicroVM, protocol.IsolationGVisor

var platforms = map[string]runtime.Platform{
	"kvm":      {Driver: "firecracker", Accelerator: runtime.KVM},
	"gvisor":   {Driver: "gvisor", Accelerator: runtime.Systrap},
	"emulated": {Driver: "qemu", Accelerator: runtime.Emulated},
	"older":    {Driver: "qemu", Accelerator: runtime.Emulated, Version: "6.0"},
}

type named struct {
	runtime.Runtime // nil
	name            string
}

func (n named) Platform() runtime.Platform { return platforms[n.name] }

// listOf takes names of platforms. One that ends in "?" only wakes.
func listOf(names string) (l List) {
	for name := range strings.FieldsSeq(names) {
		name, wakeOnly := strings.CutSuffix(name, "?")
		l = append(l, &Offer{Runtime: named{name: name}, WakeOnly: wakeOnly})
	}
	return l
}

// is reports whether the outcome is the platform of that name, or an error that mentions it.
func is(want string, rt runtime.Runtime, err error) bool {
	if platform, isName := platforms[want]; isName {
		return err == nil && rt.Platform() == platform
	}
	return err != nil && strings.Contains(err.Error(), want)
}

func TestForNew(t *testing.T) {
	onlyMicroVM, onlyGVisor := []protocol.Isolation{microVM}, []protocol.Isolation{gVisor}
	for _, test := range []struct {
		offers string
		need   Need
		want   string
	}{
		{"kvm gvisor emulated", Need{}, "kvm"},
		{"kvm gvisor", Need{Asked: gVisor}, "gvisor"},
		{"kvm gvisor", Need{Allowed: onlyGVisor}, "gvisor"},
		{"gvisor emulated", Need{}, "gvisor"},
		{"gvisor emulated", Need{Asked: microVM}, "emulated"},
		{"gvisor emulated", Need{MicroVM: true}, "emulated"},
		{"gvisor emulated?", Need{Asked: microVM}, "set accelerator: emulated"},
		{"emulated?", Need{}, "set accelerator: emulated"},
		{"kvm emulated?", Need{Asked: gVisor}, "no vmhost offers isolation gvisor; `berth doctor`"},
		{"gvisor", Need{Allowed: onlyMicroVM}, "may only be microvm, which no vmhost offers"},
		{"gvisor", Need{MicroVM: true}, "a kernel of its own, and no vmhost offers one"},
		{"kvm gvisor", Need{Asked: gVisor, Allowed: onlyMicroVM}, "may only be microvm, not gvisor (limit_exceeded)"},
		{"kvm gvisor", Need{Asked: gVisor, MicroVM: true}, "cannot be gvisor (invalid_request)"},
		{"kvm gvisor", Need{Allowed: onlyGVisor, MicroVM: true}, "may only be gvisor (limit_exceeded)"},
	} {
		if rt, err := listOf(test.offers).ForNew(t.Context(), test.need); !is(test.want, rt, err) {
			t.Errorf("%+v: got %v, %v", test, rt, err)
		}
	}
}

func TestStoredSessionsKeepTheirRuntime(t *testing.T) {
	const refused = "cannot change a session's isolation"
	for _, test := range []struct {
		offers, stored, wake, rescue string
		copied                       bool
	}{
		{"kvm gvisor", "gvisor", "gvisor", "gvisor", true},
		{"gvisor emulated?", "emulated", "emulated", "emulated", false},
		{"kvm emulated", "emulated", "emulated", "kvm", true},
		{"gvisor emulated?", "older", `kept: it needs VMM version "6.0"`, "emulated", false},
		{"gvisor emulated?", "kvm", `needs driver "firecracker"`, refused, true},
		{"gvisor", "emulated", `needs driver "qemu"`, refused, false},
		{"kvm emulated", "gvisor", `needs driver "gvisor"`, refused, true},
	} {
		l, origin := listOf(test.offers), stored.Origin{Platform: platforms[test.stored]}
		if rt, err := l.Loading(t.Context(), origin); !is(test.wake, rt, err) {
			t.Errorf("%+v: a wake got %v, %v", test, rt, err)
		}
		if rt, err := l.ForRescue(t.Context(), origin); !is(test.rescue, rt, err) {
			t.Errorf("%+v: a rescue got %v, %v", test, rt, err)
		}
		if err := l.CheckCopy(origin.Platform); (err == nil) != test.copied {
			t.Errorf("%+v: a copy got %v", test, err)
		}
	}
}

func TestTrialWaitsForTheFirstUseAndOnlyAVerdictIsKept(t *testing.T) {
	l := listOf("kvm gvisor")
	outage := errors.New("the bucket is away")
	trials := 0
	l[1].Trial = func(context.Context) (string, error) {
		trials++
		if trials == 1 {
			return "", outage
		}
		return "user namespaces are off", nil
	}
	if _, err := l.ForNew(t.Context(), Need{}); err != nil || trials > 0 {
		t.Fatalf("the default runtime gave %v after %d trials of another", err, trials)
	}
	for i, want := range []error{outage, protocol.ErrIsolationUnavailable, protocol.ErrIsolationUnavailable} {
		if _, err := l.ForNew(t.Context(), Need{Asked: gVisor}); !errors.Is(err, want) {
			t.Errorf("use %d gave %v, want %v", i, err, want)
		}
	}
	_, err := l.Loading(t.Context(), stored.Origin{Platform: platforms["gvisor"]})
	if !errors.Is(err, protocol.ErrSnapshotMismatch) || trials != 2 || len(l.Standing()) != 1 {
		t.Errorf("after %d trials a wake gives %v, and %d runtimes stand", trials, err, len(l.Standing()))
	}
}
