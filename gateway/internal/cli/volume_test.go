package cli

import (
	"strings"
	"testing"
)

func TestVolumeSizesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int{
		"512": 512, "512M": 512, " 64 MiB\r": 64, "10g": 10240, "2GB": 2048,
		"": 0, "0": 0, "-1": 0, "1.5G": 0, "1T": 0, "5B": 0, "99999999999999999999": 0,
	} {
		if got, err := parseVolumeSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q is %d MiB (%v), want %d", text, got, err, want)
		}
	}
}

func TestVolumeMistakesNeedNoGateway(t *testing.T) {
	emptyDataDir(t)
	for _, line := range []string{
		"list", "create", "create a/b", "create a --size 65G", "create a --size 1", "create a --from=", "rm", "ls a",
	} {
		code, _, stderr := runBerth(t, strings.Fields("volume "+line)...)
		if code != exitUsage || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: exit %d, %q", line, code, stderr)
		}
	}
}
