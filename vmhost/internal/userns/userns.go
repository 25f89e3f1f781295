// Package userns says why a system keeps a program out of user namespaces, and how to let it in.
//
// It only reads settings, and cannot see what a filter or a profile allows. So ask it after a trial has failed.
package userns

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"
)

// A Restriction is a setting of the system that is in the way.
type Restriction struct {
	Cause string
	Fix   string
}

func (r *Restriction) Error() string { return r.Cause + ": " + r.Fix }

// Diagnose returns what most likely keeps program from making a user namespace and mounting in it, or nil. host is
// the root folder as this process sees it, and program is this process or one that it starts.
func Diagnose(host fs.FS, program string) *Restriction {
	if setting(host, "user.max_user_namespaces") == "0" {
		return switchedOff("user.max_user_namespaces", "15000")
	}
	privileged := hasSysAdmin(host)
	if !privileged && setting(host, "kernel.unprivileged_userns_clone") == "0" {
		return switchedOff("kernel.unprivileged_userns_clone", "1")
	}
	profile := read(host, "proc/self/attr/apparmor/current")
	if name, enforced := strings.CutSuffix(profile, " (enforce)"); enforced {
		return &Restriction{
			Cause: "the AppArmor profile " + name + " may refuse user namespaces or mounts",
			Fix:   "in a container, use the security options of docker-compose.yml; elsewhere, allow userns and mount",
		}
	}
	exempt := privileged || strings.HasSuffix(profile, " (unconfined)")
	if !exempt && setting(host, "kernel.apparmor_restrict_unprivileged_userns") == "1" {
		return needsProfile(program)
	}
	if status(host, "Seccomp") == "2" {
		return &Restriction{
			Cause: "a seccomp filter may refuse user namespaces or mounts, as a container's does by default",
			Fix: "in a container, use the profile deploy/seccomp.json; " +
				"under systemd, the options of deploy/systemd/berth-vmhost.service",
		}
	}
	return nil
}

// DiagnoseGVisor is [Diagnose] for gVisor, which also traces the processes that it starts.
func DiagnoseGVisor(host fs.FS, program string) *Restriction {
	// The lower scopes allow that to whoever owns the namespace.
	if setting(host, "kernel.yama.ptrace_scope") == "3" {
		return &Restriction{
			Cause: "kernel.yama.ptrace_scope is 3, which forbids the ptrace that gVisor needs",
			Fix:   "set it to 2 or less in /etc/sysctl.d, and reboot",
		}
	}
	return Diagnose(host, program)
}

func switchedOff(name, value string) *Restriction {
	return &Restriction{
		Cause: "user namespaces are switched off, since " + name + " is 0",
		Fix:   fmt.Sprintf("run `sudo sysctl -w %s=%s`, and add that to /etc/sysctl.d", name, value),
	}
}

// needsProfile gives the profile, and the name, that deploy/namespaces.sh does. What the program starts inherits it.
func needsProfile(program string) *Restriction {
	name := strings.NewReplacer("/", ".", " ", "_").Replace(strings.TrimPrefix(program, "/"))
	profile := fmt.Sprintf(`abi <abi/4.0>, profile %s "%s" flags=(unconfined) { userns, }`, name, program)
	file := "/etc/apparmor.d/" + name
	return &Restriction{
		Cause: "AppArmor gives user namespaces only to programs whose profile allows them " +
			"(kernel.apparmor_restrict_unprivileged_userns)",
		Fix: fmt.Sprintf("on the host, run `echo '%s' | sudo tee %s && sudo apparmor_parser -r %[2]s`", profile, file),
	}
}

func hasSysAdmin(host fs.FS) bool {
	const capSysAdmin = 1 << 21
	effective, err := strconv.ParseUint(status(host, "CapEff"), 16, 64)
	return err == nil && effective&capSysAdmin != 0
}

// status returns a field of this process's status.
func status(host fs.FS, field string) string {
	for line := range strings.Lines(read(host, "proc/self/status")) {
		if value, found := strings.CutPrefix(line, field+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func setting(host fs.FS, name string) string {
	return read(host, "proc/sys/"+strings.ReplaceAll(name, ".", "/"))
}

// read returns nothing for a file that this kernel lacks.
func read(host fs.FS, name string) string {
	content, _ := fs.ReadFile(host, name)
	return strings.TrimSpace(string(content))
}
