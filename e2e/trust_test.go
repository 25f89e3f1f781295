package e2e

import (
	"encoding/json"
	"os"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// storeOnPlatformVersion makes a paused session one that another version of the VMM stored, and returns its record.
func storeOnPlatformVersion(t *testing.T, u *Up, id, version string) []byte {
	t.Helper()
	stored, err := os.ReadFile(u.RecordFile(id))
	Must(t, err)
	var record map[string]any
	Must(t, json.Unmarshal(stored, &record))
	record["origin"].(map[string]any)["platform"].(map[string]any)["version"] = version
	delete(record, "tag")
	stored, err = json.Marshal(record)
	Must(t, err)
	Must(t, os.WriteFile(u.RecordFile(id), stored, 0o600))
	u.CLI(t, "migrate", "--force")
	stored, err = os.ReadFile(u.RecordFile(id))
	Must(t, err)
	return stored
}
