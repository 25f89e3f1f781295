package e2e

import (
	"encoding/json"
	"os"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// storeOnPlatform makes a paused session one from a platform that differs in one field, and returns its record.
func storeOnPlatform(t *testing.T, u *Up, id, field, value string) []byte {
	t.Helper()
	stored, err := os.ReadFile(u.RecordFile(id))
	Must(t, err)
	var record map[string]any
	Must(t, json.Unmarshal(stored, &record))
	record["origin"].(map[string]any)["platform"].(map[string]any)[field] = value
	delete(record, "tag")
	stored, err = json.Marshal(record)
	Must(t, err)
	Must(t, os.WriteFile(u.RecordFile(id), stored, 0o600))
	u.CLI(t, "migrate", "--force")
	stored, err = os.ReadFile(u.RecordFile(id))
	Must(t, err)
	return stored
}
