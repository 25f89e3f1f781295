package protocol_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestCheckMounts(t *testing.T) {
	const invalid, excess = protocol.ErrInvalidRequest, protocol.ErrLimitExceeded
	for mounts, want := range map[string]error{
		"": nil,
		"a:/data b:/data2/ c:/workspace/in:ro d:/var/lib/db:ro e:/usr2:ro": nil,
		"a:/workspace b:/home/user":                                        nil,
		"a:/a b:/b c:/c":                                                   excess,
		"a:/a:ro b:/b:ro c:/c:ro d:/d:ro":                                  excess,
		"a:/" + strings.Repeat("x", protocol.MaxMountPathBytes):            excess,
		"a:":                     invalid,
		"a:data":                 invalid,
		"a:/da\x00ta":            invalid,
		"a://":                   invalid,
		"a:/tmp/":                invalid,
		"a:/usr/local":           invalid,
		"a:/data/../etc":         invalid,
		"../a:/data":             invalid,
		"a:/one a:/two:ro":       invalid,
		"a:/data b:/data/":       invalid,
		"a:/data b:/data/inner":  invalid,
		"a:/data//inner b:/data": invalid,
	} {
		var parsed []protocol.Mount
		for mount := range strings.FieldsSeq(mounts) {
			parts := strings.Split(mount, ":")
			parsed = append(parsed, protocol.Mount{Name: parts[0], Path: parts[1], ReadOnly: len(parts) == 3})
		}
		if err := protocol.CheckMounts(parsed); !errors.Is(err, want) {
			t.Errorf("%.80q: got %v, want %v", mounts, err, want)
		}
	}
}
