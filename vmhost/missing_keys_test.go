//go:build linux

package vmhost

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryCommandNamesAMissingKey(t *testing.T) {
	for key, lose := range map[string]func(dataFolder){
		"keys/tenants/acme": func(d dataFolder) { d.write("bucket/tenants/acme/audit/batch", "sealed") },
		"keys/shared": func(d dataFolder) {
			if err := os.Remove(filepath.Join(d.path, "bucket/keys/shared")); err != nil {
				t.Fatal(err)
			}
		},
	} {
		d, ctx, master := firstReleaseFolder(t), t.Context(), []byte(testMaster)
		lose(d)
		_, migrateErr := Migrate(ctx, Config{}, d.path, master, false)
		_, rekeyErr := Rekey(ctx, Config{}, d.path, master)
		for command, outcome := range map[string]any{
			"migrate": migrateErr, "rekey": rekeyErr, "a start that migrates": d.start(true),
			"doctor":                    examineBucket(ctx, Config{}, d.path, master),
			"doctor with no master key": examineBucket(ctx, Config{}, d.path, nil),
		} {
			if !strings.Contains(fmt.Sprint(outcome), key+" is missing") {
				t.Errorf("without %s, %s gave %v", key, command, outcome)
			}
		}
	}
}
