//go:build linux

package vmhost

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/tagged"
)

// LegacyOwnersAdvice is for whoever has just migrated a bucket.
const LegacyOwnersAdvice = "Records of the first release name no issuer. " +
	"If the gateways trust several outside issuers, list those whose users own them in legacy_issuers."

var errUntagged = errors.New("its records have no tags. After an upgrade, or after restoring an old backup, " +
	"stop every vmhost and run `berth migrate` with this one's settings. If you have done neither, " +
	"someone has changed the bucket, and migrating would accept their changes")

// maxNamed bounds the records that an error names.
const maxNamed = 20

// Migration says what [Migrate] did.
type Migration struct {
	// Tagged of the bucket's Records had no tag.
	Tagged  int `json:"tagged"`
	Records int `json:"records"`
	// Refused names those that are damaged or have a wrong tag. They are left as they are.
	Refused []string `json:"refused"`
}

// Migrate tags the bucket's records that have no tag, after which vmhosts of this release start on
// it, and those of the first no longer do. In a bucket that is past that, it tags none without force.
func Migrate(ctx context.Context, config Config, data string, masterKey []byte, force bool) (Migration, error) {
	b, err := openBucket(ctx, config, data)
	if err != nil {
		return Migration{}, err
	}
	keys, err := snapshot.OpenUsed(ctx, b, masterKey)
	if err == nil {
		err = snapshot.CheckKeys(ctx, b)
	}
	if err != nil {
		return Migration{}, fmt.Errorf("bucket %s: %w", bucketName(config, data), err)
	}
	step := migrate
	if keys.Tagged() && !force {
		step = checkMigrated
	}
	done, err := step(ctx, b, keys)
	if err != nil {
		return done, err
	}
	return done, noteMigrated(data)
}

// migrate marks the bucket last, so no vmhost starts on one that is half done.
func migrate(ctx context.Context, b bucket.Bucket, keys *snapshot.Store) (Migration, error) {
	key := keys.TagKey()
	found, err := tagged.Migrate(ctx, b, key)
	if err == nil && !keys.Tagged() {
		err = secrets.MigrateMasks(ctx, record.Store{Bucket: tagged.Bucket(b, key)}, keys)
	}
	if err == nil {
		err = keys.MarkTagged(ctx)
	}
	if err != nil {
		const advice = "nothing is lost, so make sure that no vmhost runs and try again"
		return Migration{}, fmt.Errorf("migrate the bucket: %w; %s", err, advice)
	}
	return migrationOf(found), nil
}

func checkMigrated(ctx context.Context, b bucket.Bucket, keys *snapshot.Store) (Migration, error) {
	found, err := tagged.Inspect(ctx, b, keys.TagKey())
	if err != nil {
		return Migration{}, fmt.Errorf("read the bucket's records: %w", err)
	}
	if count := len(found.Untagged); count > 0 {
		return Migration{}, fmt.Errorf("the bucket was migrated before, yet %d of its records have no tag. "+
			"If you restored them, run this again with --force. They include:\n%s",
			count, strings.Join(found.Untagged[:min(count, maxNamed)], "\n"))
	}
	return migrationOf(found), nil
}

func migrationOf(found tagged.Survey) Migration {
	return Migration{Tagged: len(found.Untagged), Records: found.Records, Refused: append([]string{}, found.Refused...)}
}

func migrateAtStart(ctx context.Context, b bucket.Bucket, keys *snapshot.Store, log *slog.Logger) error {
	// A migration happens once, and would pass over the secrets of a tenant whose key is restored later.
	if err := snapshot.CheckKeys(ctx, b); err != nil {
		return err
	}
	log.Info("upgrading the bucket: its records are getting tags")
	done, err := migrate(ctx, b, keys)
	if err != nil {
		return err
	}
	for _, name := range done.Refused {
		log.Warn("a record is damaged, and is left in place", "record", name)
	}
	log.Info("upgraded the bucket. "+LegacyOwnersAdvice, "records", done.Tagged)
	return nil
}

// migratedFile is empty. It says that a data folder's one unasked migration is past, or was never due.
func migratedFile(data string) string { return filepath.Join(data, "vmhost", "migrated") }

// awaitsMigration reports whether the first release ran in a data folder, and no later one has opened a bucket since.
func awaitsMigration(data string) bool {
	_, err := os.Stat(migratedFile(data))
	return errors.Is(err, fs.ErrNotExist)
}

// noteMigrated does nothing in a data folder that no vmhost has run in.
func noteMigrated(data string) error {
	file, err := os.OpenFile(migratedFile(data), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
