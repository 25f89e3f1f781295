package e2e

import (
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// These run on QEMU whatever the rest runs on. They are few, since emulated guests are slow.

func TestStoryOnQEMU(t *testing.T) {
	UseDriver(t, EmulatedQEMU)
	embeddedStory(t, 3)
}

func TestOneHostRunsGVisorBesideAMicroVM(t *testing.T) {
	UseDriver(t, GVisor)
	data := t.TempDir()
	both := []string{"BERTH_DRIVER=auto", "BERTH_ACCELERATOR=emulated"}
	u := startUp(t, data, both...)
	sandbox := u.NewBox(t, protocol.CreateRequest{})
	vm := u.NewBox(t, protocol.CreateRequest{Isolation: protocol.IsolationMicroVM, CheckpointInterval: Duration(0)})

	t.Run("each wakes on its own runtime", func(t *testing.T) {
		for _, b := range []Box{sandbox, vm} {
			b.OpenShell(t, b.ID, "main").Run("STATE=stored; echo stored > state")
			u.Pause(t, b.ID)
		}
		WantMachines(t, 0, u.Daemon)
		for b, want := range map[Box]string{sandbox: "gvisor gvisor", vm: "microvm qemu"} {
			b.OpenShell(t, b.ID, "main").Want("echo $STATE; STATE=later; echo later > state", "stored")
			b.Want(t, "if test -b /dev/vda; then echo microvm qemu; else echo gvisor gvisor; fi", want)
			if got := u.Session(t, b.ID); string(got.Isolation)+" "+got.Driver != want {
				t.Errorf("the session shows %s and %s, want %s", got.Isolation, got.Driver, want)
			}
		}
		WantMachines(t, 2, u.Daemon)
		for _, machine := range u.Machines() {
			wantConfined(t, machine)
		}
	})

	t.Run("only the microVM has the template's kernel", func(t *testing.T) {
		template, err := u.Client.Template(Bounded(t), "default", false)
		Must(t, err)
		vm.Want(t, "uname -r", template.Kernel)
		sandbox.Want(t, "uname -r | grep -o gvisor", "gvisor")
	})

	t.Run("a panic of Linux ends only the microVM", func(t *testing.T) {
		crashFromWithin(t, vm, panicLinux)
		wantCheckpointRestored(t, vm, awaitCrash(t, vm, protocol.ReasonKernelPanic))
		sandbox.Want(t, "cat state", "later")
	})

	t.Run("every byte comes once although the link to the VMM is cut", func(t *testing.T) {
		u.Pause(t, sandbox.ID)
		everyByteOnce(t, u.Daemon, vm.ID, 1, u.Site)
	})
}
