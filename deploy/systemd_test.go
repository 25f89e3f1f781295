package deploy

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Ubuntu 22.04 has systemd 249, which ignores a directive that it does not know, and refuses such a specifier.
// Add a word only if the manual of that version has it.
var (
	specifiersOf249 = "aAbBCEfgGhHiIjJlLmMnNopPsStTuUvVwW%"
	directivesOf249 = strings.Fields(`
		After AssertFileNotEmpty Description WantedBy Wants
		ExecStart ExecStartPre KillMode OOMPolicy Restart RestartSec SyslogIdentifier TasksMax TimeoutStopSec Type
		CacheDirectory CacheDirectoryMode LoadCredential RuntimeDirectory StateDirectory StateDirectoryMode
		CapabilityBoundingSet DynamicUser LockPersonality MemoryDenyWriteExecute NoNewPrivileges
		PrivateDevices PrivateTmp
		ProtectClock ProtectControlGroups ProtectHome ProtectHostname ProtectKernelLogs ProtectKernelModules
		ProtectKernelTunables ProtectProc ProtectSystem RestrictAddressFamilies RestrictNamespaces RestrictRealtime
		SystemCallArchitectures SystemCallErrorNumber SystemCallFilter UMask`)
)

func TestUnitsNeedNoSystemdAfter249(t *testing.T) {
	units, _ := filepath.Glob("systemd/*.service")
	if len(units) == 0 {
		t.Fatal("there are no units")
	}
	for _, unit := range units {
		text := regexp.MustCompile(`(?m)^#.*`).ReplaceAllString(read(t, unit), "")
		for _, match := range regexp.MustCompile(`(?m)^(\w+)=`).FindAllStringSubmatch(text, -1) {
			if !slices.Contains(directivesOf249, match[1]) {
				t.Errorf("%s has the directive %s", unit, match[1])
			}
		}
		for _, specifier := range regexp.MustCompile(`%.`).FindAllString(text, -1) {
			if !strings.Contains(specifiersOf249, specifier[1:]) {
				t.Errorf("%s has the specifier %s", unit, specifier)
			}
		}
		if strings.Contains(text, "LoadCredential=") && strings.Contains(text, "ExecStartPre=") {
			t.Errorf("%s has credentials and an ExecStartPre, which fails to mount them before systemd 252", unit)
		}
	}
}
