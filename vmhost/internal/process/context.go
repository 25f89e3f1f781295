package process

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// kernelPatience is how long the creation of a context waits for its kernel.
const kernelPatience = 2 * time.Minute

// codeContext is the host's half of a context, which outlives the machine. The agent has its kernel.
type codeContext struct {
	protocol.ContextRequest
	CreatedAt time.Time `json:"created_at"`
	// Key names it to the agent. A restart gives it another.
	Key guest.Key `json:"key"`
	// Started says that an agent has taken one of its cells, and Used that one with code has had this key.
	Started bool `json:"started,omitempty"`
	Used    bool `json:"used,omitempty"`
}

func (l *List) contextWhere(matches func(*codeContext) bool) *codeContext {
	if i := slices.IndexFunc(l.contexts, matches); i >= 0 {
		return l.contexts[i]
	}
	return nil
}

func (l *List) contextNamed(name string) *codeContext {
	return l.contextWhere(func(in *codeContext) bool { return in.Name == name })
}

func (l *List) contextWith(key guest.Key) *codeContext {
	return l.contextWhere(func(in *codeContext) bool { return in.Key == key })
}

func (l *List) removeContext(gone *codeContext) {
	l.contexts = slices.DeleteFunc(l.contexts, func(in *codeContext) bool { return in == gone })
}

func (l *List) viewContext(in *codeContext) protocol.CodeContext {
	return protocol.CodeContext{
		Name: in.Name, Language: in.Language, Cwd: in.Cwd, User: in.User, CreatedAt: in.CreatedAt,
		Busy: len(l.liveCells(in.Key)) > 0,
	}
}

// withLanguage fills in the language that a request for a new context implies.
func withLanguage(request protocol.ContextRequest) protocol.ContextRequest {
	if slices.Contains(protocol.Languages, protocol.Language(request.Name)) {
		request.Language = protocol.Language(request.Name)
	}
	request.Language = cmp.Or(request.Language, protocol.Python)
	return request
}

// contextFor finds or makes a cell's context.
func (l *List) contextFor(request protocol.CodeRequest) (*codeContext, error) {
	name := cmp.Or(request.Context, string(request.Language), string(protocol.Python))
	in := l.contextNamed(name)
	switch {
	case in != nil && request.Language != "" && request.Language != in.Language:
		return nil, protocol.ErrConflict.Errorf("context %q runs %s, not %s", name, in.Language, request.Language)
	case in != nil && request.User != "" && request.User != in.User:
		return nil, protocol.ErrConflict.Errorf(
			"context %q was not made for the user %q; leave user out, or name another context", name, request.User)
	case in != nil:
		return in, nil
	case len(l.contexts) >= protocol.MaxContexts:
		return nil, protocol.ErrLimitExceeded.Errorf(
			"the session has %d contexts already; delete one", protocol.MaxContexts)
	}
	l.lastKey++
	in = &codeContext{Key: l.lastKey, CreatedAt: time.Now().UTC()}
	in.ContextRequest = withLanguage(protocol.ContextRequest{
		Name: name, Language: request.Language, Cwd: request.Cwd, User: request.User,
	})
	l.contexts = append(l.contexts, in)
	return in, nil
}

// Contexts returns them all, oldest first, without waking the session.
func (t *Table) Contexts(ctx context.Context) ([]protocol.CodeContext, error) {
	views := []protocol.CodeContext{}
	err := t.withList(ctx, 0, func() error {
		for _, in := range t.list.contexts {
			views = append(views, t.list.viewContext(in))
		}
		return nil
	})
	return views, err
}

// withContext runs use under the lock.
func (t *Table) withContext(ctx context.Context, name string, use func(*codeContext) error) error {
	return t.withList(ctx, 0, func() error {
		in := t.list.contextNamed(name)
		if in == nil {
			return errNoContext(name)
		}
		return use(in)
	})
}

func errNoContext(name string) error {
	return protocol.ErrContextNotFound.Errorf("the session has no context %.80q", name)
}

// CreateContext returns the context with the request's name, which must be set, once its kernel is ready.
// It finds that out with an empty cell, for which it needs an id.
func (t *Table) CreateContext(
	ctx context.Context, request protocol.ContextRequest, cellID string,
) (view protocol.CodeContext, err error) {
	if err := request.Validate(); err != nil {
		return view, err
	}
	request = withLanguage(request)
	var used bool
	look := func(in *codeContext) error {
		if in.ContextRequest != request {
			return protocol.ErrNameTaken.Errorf("context %q exists, with other settings", request.Name)
		}
		view, used = t.list.viewContext(in), in.Used
		return nil
	}
	err = t.withContext(ctx, request.Name, look)
	if used || err != nil && !errors.Is(err, protocol.ErrContextNotFound) {
		return view, err
	}
	err = t.startKernel(ctx, request, cellID)
	if errors.Is(err, protocol.ErrLanguageUnavailable) {
		_ = t.DeleteContext(ctx, request.Name) // it may be gone already
	}
	if err != nil {
		return view, err
	}
	err = t.withContext(ctx, request.Name, look)
	return view, err
}

func (t *Table) startKernel(ctx context.Context, request protocol.ContextRequest, cellID string) error {
	p, err := t.RunCode(ctx, protocol.CodeRequest{
		ID: cellID, Context: request.Name, Language: request.Language, Timeout: new(protocol.Duration(kernelPatience)),
		Cwd: request.Cwd, User: request.User,
	})
	if err != nil {
		return err
	}
	return p.FollowCell(ctx, 0, func(event protocol.CellEvent) error {
		if event.Error != nil {
			return protocol.ErrStartFailed.Errorf("the kernel did not become ready: %.1000s", event.Error.Value)
		}
		return nil
	})
}

// InterruptContext stops the cells that a context has now, and waits for that.
func (t *Table) InterruptContext(ctx context.Context, name string) error {
	var cells []*Process
	err := t.withContext(ctx, name, func(in *codeContext) error {
		cells = t.list.liveCells(in.Key)
		return nil
	})
	if err != nil {
		return err
	}
	return t.stopCells(ctx, cells)
}

// RestartContext ends a context's cells and its kernel.
func (t *Table) RestartContext(ctx context.Context, name string) (view protocol.CodeContext, err error) {
	err = t.endContext(ctx, name, func(in *codeContext) {
		t.list.lastKey++
		in.Key, in.Used = t.list.lastKey, false
		view = t.list.viewContext(in)
	})
	return view, err
}

// DeleteContext ends a context's cells and its kernel, and forgets it.
func (t *Table) DeleteContext(ctx context.Context, name string) error {
	return t.endContext(ctx, name, func(in *codeContext) { t.list.removeContext(in) })
}

// endContext calls detach under the lock, after which no new cell may get the context's present key.
func (t *Table) endContext(ctx context.Context, name string, detach func(*codeContext)) error {
	var key guest.Key
	var cells []*Process
	err := t.awaitListed(ctx, func(state State) bool {
		in := t.list.contextNamed(name)
		if in != nil && state.Reachable {
			key, cells = in.Key, t.list.liveCells(in.Key)
			t.stopCellsNow(cells)
			detach(in)
		}
		return in == nil || key != 0
	})
	if err != nil {
		return err
	}
	if key == 0 {
		return errNoContext(name)
	}
	// Nothing else would ever end that kernel.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), kernelPatience)
	defer cancel()
	if err := t.endKernel(ctx, key); err != nil || len(cells) == 0 {
		return err
	}
	if err := t.stopCells(ctx, cells); err != nil {
		return err
	}
	return t.endKernel(ctx, key) // a cell that was on its way to the agent has started another
}

func (t *Table) endKernel(ctx context.Context, key guest.Key) (err error) {
	const attempts = 3
	for range attempts {
		err = t.Guest.WithLink(ctx, func(link *guest.Link) error {
			if link.AgentVersion < guest.FirstCellVersion { // a rollback has brought it back, and it has no kernels
				return nil
			}
			ctx, cancel := link.Within(ctx, t.HangTimeout, guest.ErrLinkLost)
			defer cancel()
			_, err := link.Call(ctx, guest.Request{EndContext: key})
			return err
		})
		if !errors.Is(err, protocol.ErrInterrupted) {
			break
		}
	}
	return err
}
