package image

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// subordinateIDs is the size of the range that covers every Debian user.
const subordinateIDs = 65536

// chooseMode returns the way for mmdebstrap to act as root. It prefers
// namespaces even for root itself: no mount then outlives a killed build.
func chooseMode(ctx context.Context, mmdebstrap string) (string, error) {
	if os.Geteuid() != 0 {
		return "unshare", checkUserNamespaces(ctx, mmdebstrap)
	}
	if command(ctx, "unshare", "--mount", "--pid", "--fork", "true").Run() != nil {
		return "root", nil // as in a container, where mmdebstrap mounts nothing
	}
	return "unshare", nil
}

func checkUserNamespaces(ctx context.Context, mmdebstrap string) error {
	if _, err := findProgram("newuidmap", "uidmap"); err != nil {
		return err
	}
	// mmdebstrap makes the trial itself, since AppArmor may allow it and not us.
	trial := command(ctx, mmdebstrap, "--unshare-helper", "true")
	trial.Dir = "/"
	_, err := output(trial)
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	me, userErr := user.Current()
	if userErr != nil {
		return fmt.Errorf("a user namespace needs a user with a name: %w", userErr)
	}
	subuid, _ := os.ReadFile("/etc/subuid") // a missing file grants no range
	subgid, _ := os.ReadFile("/etc/subgid")
	return fmt.Errorf("%s: %w", namespaceAdvice(me.Username, subuid, subgid), err)
}

// namespaceAdvice says how to let a user into a user namespace.
func namespaceAdvice(name string, subuid, subgid []byte) string {
	var flags string
	for _, file := range []struct {
		flag   string
		ranges []byte
	}{{"--add-subuids", subuid}, {"--add-subgids", subgid}} {
		if granted, free := findRange(file.ranges, name); !granted {
			flags += fmt.Sprintf(" %s %d-%d", file.flag, free, free+subordinateIDs-1)
		}
	}
	if flags != "" {
		return fmt.Sprintf("%s has no subordinate ids: run `sudo usermod%s %s`", name, flags, name)
	}
	return "user namespaces are not allowed here: build as root, or use sysctl to set " +
		"user.max_user_namespaces=15000, kernel.unprivileged_userns_clone=1 (Debian) or " +
		"kernel.apparmor_restrict_unprivileged_userns=0 (Ubuntu)"
}

// findRange reports whether a subuid or subgid file grants name a range, and
// the first id above all its ranges.
func findRange(ranges []byte, name string) (granted bool, free int) {
	free = 100000
	for _, line := range cleanLines(ranges) {
		if fields := strings.Split(line, ":"); len(fields) == 3 {
			start, _ := strconv.Atoi(fields[1])
			count, _ := strconv.Atoi(fields[2])
			granted = granted || fields[0] == name
			free = max(free, start+count)
		}
	}
	return granted, free
}
