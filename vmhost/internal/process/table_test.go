package process

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/guestconn/conntest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/wait"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cat is an agent whose every process prints its input, and exits when that is closed.
type cat struct {
	mu      sync.Mutex
	printed map[guest.Key]int64
	endless bool // no process exits
	// starting, unless nil, is called for each start.
	starting func()
}

func (c *cat) serve(request guest.Request, stream *guest.Stream) {
	if request.Follow == nil {
		var reply guest.Reply
		if request.Start != nil && c.starting != nil {
			c.starting()
		}
		if request.Start != nil && request.Start.Command == "missing" {
			reply.Code = protocol.ErrStartFailed
		}
		_ = stream.SendJSON(guest.KindJSON, reply)
		return
	}
	key := request.Follow.Key
	for {
		m, err := stream.Receive()
		if err != nil {
			return
		}
		switch m.Kind {
		case guest.KindInput:
			c.mu.Lock()
			fresh := guest.Message{
				Kind: guest.KindOutput, Offset: c.printed[key], Data: m.Data[c.printed[key]-m.Offset:],
			}
			c.printed[key] += int64(len(fresh.Data))
			c.mu.Unlock()
			if len(fresh.Data) > 0 {
				_ = stream.Send(fresh)
			}
		case guest.KindCloseInput:
			if !c.endless {
				_ = stream.SendJSON(guest.KindExit, guest.Exit{})
			}
		}
	}
}

// awakeGuest is a [Guest] that never sleeps.
type awakeGuest struct {
	*conntest.Session
	state State
}

func (g *awakeGuest) Hold(context.Context) (func(), error)    { return func() {}, nil }
func (g *awakeGuest) LoadProcesses(context.Context) error     { return errors.ErrUnsupported }
func (g *awakeGuest) State() State                            { return g.state }
func (g *awakeGuest) StoreServices(context.Context)           {}
func (g *awakeGuest) StoreClosedPipe(context.Context, string) {}
func (g *awakeGuest) Touch()                                  {}

var testLimits = protocol.Limits{OutputBytes: 1 << 20}

// newTable returns a table with what was saved in from, which may be nil, on a new link to the agent.
func newTable(t *testing.T, agent *cat, from *snapshot.Manifest) (*Table, *guestconn.Conn) {
	s := conntest.New(t, agent.serve)
	conn := guestconn.New(t.Context(), s.Link)
	t.Cleanup(conn.Close)
	g := &awakeGuest{s, State{
		Record:  &record.Record{Generation: 1, Settings: protocol.Settings{Limits: testLimits}},
		Secrets: secrets.NewLive(secrets.Set{}, s.Audit.SetMasks), Conn: conn, Reachable: true, Serving: true,
	}}
	table := &Table{Lock: new(wait.Monitor), Guest: g, Audit: s.Audit, HangTimeout: time.Minute}
	list, err := table.Read(from, testLimits)
	must(t, err)
	must(t, table.Reopen(t.Context(), list, testLimits))
	table.Lock.Change(func() {
		table.SetList(list)
		table.Follow(conn)
	})
	return table, conn
}

func newCat() *cat { return &cat{printed: map[guest.Key]int64{}} }

func finish(t *testing.T, p *Process) string {
	must(t, p.CloseInput(t.Context()))
	result, err := p.Result(t.Context(), 1024)
	must(t, err)
	return result.Stdout
}

func TestInputComesOnceAcrossASaveAndANewLink(t *testing.T) {
	ctx, agent := t.Context(), newCat()
	table, conn := newTable(t, agent, nil)
	p, err := table.Start(ctx, protocol.ProcessRequest{ID: "p", Command: "cat", Stdin: true})
	must(t, err)
	grown := make(chan struct{}, 1)
	output, err := p.Logs()[0].Follow(0, grown)
	must(t, err)
	defer output.Close()
	must(t, p.Write(ctx, "w", 0, []byte("one "), nil))
	for p.Logs()[0].End() == 0 {
		<-grown
	}
	conn.Close()

	b, err := bucket.Open(ctx, t.TempDir())
	must(t, err)
	store, err := snapshot.Open(ctx, b, bytes.Repeat([]byte{1}, 32))
	must(t, err)
	vault, err := store.Tenant(ctx, "tenant")
	must(t, err)
	saved, err := table.Capture().Save(ctx, vault.NewWriter(ctx, "tenants/tenant/sessions/s/output/", nil))
	must(t, err)

	table, _ = newTable(t, agent, saved)
	p, err = table.Find(ctx, "p", 1)
	must(t, err)
	must(t, p.Write(ctx, "w", 0, []byte("one two"), nil))
	if got := finish(t, p); got != "one two" {
		t.Errorf("it printed %q", got)
	}
	table.Lock.Lock()
	if running := table.Running(); len(running) > 0 || table.LastEnd().IsZero() {
		t.Errorf("after its end, at %s, the idle rule is told of %+v", table.LastEnd(), running)
	}
	table.Lock.Unlock()
	if _, err := table.Find(ctx, "p", 2); !errors.Is(err, protocol.ErrGenerationChanged) {
		t.Errorf("another generation gave %v", err)
	}
}

func TestAProcessesSecretIsMaskedInItsCommandAndItsOutput(t *testing.T) {
	table, _ := newTable(t, newCat(), nil)
	p, err := table.Start(t.Context(), protocol.ProcessRequest{
		ID: "p", Command: "cat hunter22", Stdin: true, Secrets: map[string]protocol.Secret{"KEY": {Value: "hunter22"}},
	})
	must(t, err)
	must(t, p.Write(t.Context(), "w", 0, []byte("is hunt"), nil))
	must(t, p.Write(t.Context(), "w", 7, []byte("er22"), nil))
	if got := finish(t, p); got != "is ********" || p.Record().Command != "cat ********" {
		t.Errorf("%q printed %q", p.Record().Command, got)
	}
}

func TestARefusedStartFreesItsID(t *testing.T) {
	table, _ := newTable(t, newCat(), nil)
	_, err := table.Start(t.Context(), protocol.ProcessRequest{ID: "p", Command: "missing"})
	if !errors.Is(err, protocol.ErrStartFailed) {
		t.Errorf("the start gave %v", err)
	}
	p, err := table.Start(t.Context(), protocol.ProcessRequest{ID: "p", Command: "cat"})
	if err != nil || p.Record().Command != "cat" {
		t.Errorf("the next start gave %v", err)
	}
}

func TestASealedTableLogsNothingUntilItIsUnsealed(t *testing.T) {
	agent := newCat()
	table, _ := newTable(t, agent, nil)
	p, err := table.Start(t.Context(), protocol.ProcessRequest{ID: "p", Command: "cat", Stdin: true})
	must(t, err)
	table.Seal()
	must(t, p.Write(t.Context(), "w", 0, []byte("late"), nil))
	must(t, p.CloseInput(t.Context()))
	// Round trips on the same link give the echo every chance to arrive.
	for range 50 {
		_, err := table.Start(t.Context(), protocol.ProcessRequest{ID: "other", Command: "missing"})
		if !errors.Is(err, protocol.ErrStartFailed) {
			t.Fatal(err)
		}
	}
	if end := p.Logs()[0].End(); end != 0 {
		t.Errorf("it logged %d bytes that a capture would lack", end)
	}
	table.Unseal()
	if got := finish(t, p); got != "late" {
		t.Errorf("it printed %q", got)
	}
}
