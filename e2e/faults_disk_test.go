package e2e

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

const diskReserveMiB = 256

// smallHost is a berth up whose data folder and bucket are on a small disk, with the tenant default and another.
type smallHost struct {
	*Up
	disk  *Disk
	other *Site
}

func TestFaultsOfTheHostsDisk(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		h := &smallHost{disk: SmallDisk(t, 4096)}
		h.Up = startUp(t, h.disk.Dir, "BERTH_DISK_RESERVE_MIB="+strconv.Itoa(diskReserveMiB), shortHangTimeout())
		h.other = h.ForTenant(t, "other")
		t.Run("something else fills it", h.testFull)
		t.Run("a tenant past its share stops only itself", h.testShare)
	})
}

func (h *smallHost) awaitReadiness(t *testing.T, status int) {
	t.Helper()
	Eventually(t, "/readyz answers "+strconv.Itoa(status), func() bool {
		return h.Ask(t, "", "GET /readyz", "").Status == status
	})
}

func (h *smallHost) fill(t *testing.T) {
	t.Helper()
	h.disk.Fill(t)
	h.awaitReadiness(t, http.StatusServiceUnavailable)
}

func (h *smallHost) free(t *testing.T) {
	t.Helper()
	h.disk.Free(t)
	h.awaitReadiness(t, http.StatusOK)
}

// appender appends numbered blocks to a file and syncs each, until it gets a line of input. Then it checks the file.
const appender = `set -e
block() { printf '%065535d\n' $1; }
for ((n = 1; ; n++)); do
	block $n >>grown
	sync grown
	echo wrote $n
	if read -rt 0; then break; fi # with a timeout, bash can take the line and yet report none
	sleep 0.1
done
for ((i = 1; i <= n; i++)); do block $i; done | cmp - grown
echo whole`

func (h *smallHost) testFull(t *testing.T) {
	writers := []Box{h.NewBox(t, protocol.CreateRequest{}), h.other.NewBox(t, protocol.CreateRequest{})}
	asleep, spare := h.NewBox(t, NoCheckpoints()), h.NewBox(t, NoCheckpoints())
	holder := newLedger(t, h.Site, "notes")
	defer h.disk.Free(t)
	holder.save(t)
	asleep.Want(t, "echo saved in time >file", "")
	for _, b := range writers {
		b.AwaitOutput(t, b.Begin(t, Job{ID: "appender", Command: appender, Stdin: true}), "wrote 1")
	}

	stage(t, "room is kept back for saving", func(t *testing.T) {
		h.disk.Leave(t, diskReserveMiB/2)
		h.awaitReadiness(t, http.StatusServiceUnavailable)
		h.Pause(t, asleep.ID)
	})
	if Driver() == GVisor {
		// A sandbox's write fails if all the room goes between two looks at the disk, so here it goes in two steps.
		h.disk.Leave(t, diskReserveMiB/16)
		for _, b := range writers {
			b.AwaitReason(t, b.ID, protocol.ReasonHostDiskFull)
		}
	}
	h.fill(t)
	filled := time.Now()
	t.Run("the sessions and the log say why guests wait", func(t *testing.T) {
		for _, b := range writers {
			waiting := b.AwaitReason(t, b.ID, protocol.ReasonHostDiskFull)
			if !strings.Contains(waiting.Detail, "disk") {
				t.Errorf("the session's detail is %q", waiting.Detail)
			}
			Eventually(t, "the log names the disk and "+b.ID, func() bool {
				return hasLineWith(h.Log.String(), "disk", "session="+b.ID)
			})
		}
	})
	t.Run("a create and a wake get a 503 that names the disk", func(t *testing.T) {
		for _, route := range []string{"POST /v1/sessions", "POST /v1/sessions/" + asleep.ID + "/resume"} {
			h.Ask(t, h.Admin, route, "").WantProblem(t, protocol.ErrHostDiskFull, "disk")
		}
		hosts, err := h.ClientFor(t, h.Token(t, "--scope", "operator")).Hosts(Bounded(t))
		if err != nil || len(hosts) != 1 || !hosts[0].DiskFull {
			t.Errorf("the hosts are %+v: %v", hosts, err)
		}
	})
	t.Run("a delete works", func(t *testing.T) {
		h.Ask(t, h.Admin, "DELETE /v1/sessions/"+spare.ID, "").WantStatus(t, http.StatusNoContent)
	})

	// An upload may wait for room, and a delete may be refused. What is acknowledged must hold.
	h.fill(t)
	brief, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	const late = "/data/late"
	if _, err := h.Client.WriteFile(brief, holder.ID, late, strings.NewReader(late+"\n")); err == nil {
		holder.saved = append(holder.saved, late)
	}
	deletion := h.Ask(t, h.Admin, "DELETE /v1/sessions/"+holder.ID, "")
	if deletion.Status != http.StatusNoContent {
		deletion.WantProblem(t, protocol.ErrHostDiskFull, "disk")
	}

	// The disk stays full for longer than a guest may be silent.
	h.fill(t)
	time.Sleep(time.Until(filled.Add(hangTimeout() + 2*time.Second)))
	h.free(t)
	t.Run("guests go on once there is room", func(t *testing.T) {
		for _, b := range writers {
			err := b.Client.WriteStdin(Bounded(t), b.ID, "appender", []byte("\n"), client.StdinOptions{})
			if !errors.Is(err, protocol.ErrProcessEnded) { // whose ending says more
				Must(t, err)
			}
			WantEnding(t, b.Wait(t, "appender"), protocol.StatusExited, 0)
			got := b.Session(t, b.ID)
			if got.State != protocol.StateRunning || got.Reason == protocol.ReasonHostDiskFull || got.Generation != 1 {
				t.Errorf("the session is %+v", got)
			}
		}
		asleep.Want(t, "cat file", "saved in time")
	})
	t.Run("a delete loses nothing of a volume", func(t *testing.T) {
		remove(t, holder.Box)
		reader := h.NewBox(t, mountingVolumes(protocol.Mount{Name: "notes", Path: "/data"}))
		for _, path := range holder.saved {
			if strings.HasPrefix(path, "/data/") {
				reader.Want(t, "cat "+path, path)
			}
		}
	})
}

func hasLineWith(text, one, other string) bool {
	for line := range strings.Lines(text) {
		if strings.Contains(line, one) && strings.Contains(line, other) {
			return true
		}
	}
	return false
}

func (h *smallHost) testShare(t *testing.T) {
	const roomMiB = 384 // far more than a guest writes between two looks at the disk
	greedy, neighbour := h.other.NewBox(t, NoCheckpoints()), h.NewBox(t, protocol.CreateRequest{})
	h.disk.Leave(t, diskReserveMiB+roomMiB)
	defer h.disk.Free(t)

	// It would fill the disk many times over, at the pace of a fast download.
	hoarder := greedy.Begin(t, Job{
		Command: "yes | head -c 8M >part; for n in {1..500}; do cat part >>hoard; sync hoard; sleep 0.1; done",
	})
	h.other.AwaitReason(t, greedy.ID, protocol.ReasonHostDiskFull)
	h.Ask(t, h.other.Admin, "POST /v1/sessions", "").WantProblem(t, protocol.ErrHostDiskFull, "share")

	h.Ask(t, "", "GET /readyz", "").WantStatus(t, http.StatusOK)
	const work = "head -c 4M /dev/urandom >work; sync; wc -c <work"
	for _, b := range []Box{neighbour, h.NewBox(t, protocol.CreateRequest{})} {
		b.Want(t, work, strconv.Itoa(4<<20))
		h.Pause(t, b.ID)
	}
	if room := h.disk.Room(t); room < diskReserveMiB<<20 {
		t.Errorf("the tenant has left %d MiB", room>>20)
	}

	// Its user can still stop the writer, and what it has written can be stored and woken.
	h.Ask(t, h.other.Admin, "POST /v1/sessions/"+greedy.ID+"/processes/"+hoarder+"/kill", "").
		WantStatus(t, http.StatusOK)
	WantEnding(t, greedy.Wait(t, hoarder), protocol.StatusKilled, -1)
	h.other.Pause(t, greedy.ID)
	Must(t, Failure(h.other.Client.ResumeSession(Bounded(t), greedy.ID)))
	remove(t, greedy)
	h.other.NewBox(t, NoCheckpoints()).Want(t, work, strconv.Itoa(4<<20))
}
