package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

const fewSleepers, manySleepers = 1000, 10_000

// sleepers is a data folder whose bucket holds paused sessions.
// They are forks of one, whose shell "main" has set KEPT=yes.
type sleepers struct {
	data string
	ids  []string
}

// storedSleepers is filled once, by the product's own API. A benchmark leaves each as many sessions as it found.
var storedSleepers = map[int]sleepers{}

func sleepersOf(b *testing.B, count int) sleepers {
	if len(storedSleepers) > 0 {
		return storedSleepers[count]
	}
	data := sharedDir(b)
	u := startUp(b, data)
	parent, err := u.Client.CreateSession(Bounded(b), protocol.CreateRequest{})
	Must(b, err)
	sh := u.OpenShell(b, parent.ID, "main")
	sh.Run("KEPT=yes")
	Must(b, sh.Socket.Close())
	u.Pause(b, parent.ID)
	few := append(forkAsleep(b, u.Site, parent.ID, fewSleepers-1), parent.ID)
	u.Interrupt(b)

	larger := sharedDir(b)
	for _, folder := range []string{"bucket", "keys"} {
		Must(b, os.CopyFS(filepath.Join(larger, folder), os.DirFS(filepath.Join(data, folder))))
	}
	keys, _ := filepath.Glob(filepath.Join(larger, "keys", "*"))
	for _, key := range keys {
		Must(b, os.Chmod(key, 0o600))
	}
	u = startUp(b, larger)
	many := slices.Concat(few, forkAsleep(b, u.Site, parent.ID, manySleepers-fewSleepers))
	u.Interrupt(b)
	storedSleepers[fewSleepers], storedSleepers[manySleepers] = sleepers{data, few}, sleepers{larger, many}
	return storedSleepers[count]
}

func forkAsleep(b *testing.B, s *Site, parent string, count int) (ids []string) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	for ; count > 0; count -= protocol.MaxForks {
		request := protocol.ForkRequest{Count: min(count, protocol.MaxForks), Paused: true}
		group.Go(func() error {
			forks, err := s.Client.Forks(b.Context(), parent, request)
			mu.Lock()
			defer mu.Unlock()
			for _, fork := range forks {
				ids = append(ids, fork.ID)
			}
			return err
		})
	}
	Must(b, group.Wait())
	return ids
}

const withMetrics = "BERTH_METRICS_LISTEN=127.0.0.1:0"

// metric returns the sum of the series that start with the text. The daemon was started withMetrics.
func metric(b *testing.B, d *Daemon, start string) (sum float64) {
	response, err := http.Get(d.Await(b, `serving metrics.* url=(\S+)\s`))
	Must(b, err)
	for line := range strings.Lines(ReadWhole(b, response.Body, nil)) {
		if strings.HasPrefix(line, start) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			Must(b, err)
			sum += value
		}
	}
	return sum
}
