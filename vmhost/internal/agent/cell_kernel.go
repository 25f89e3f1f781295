//go:build linux

package agent

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/agent/kernels"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// kernelKeys keeps a kernel's tree apart from that of the cell which started it, and which it outlives.
	kernelKeys guest.Key = 1 << 60
	// maxKernelMessage bounds every message but a result, which is never held.
	maxKernelMessage = 16 << 20
	// lastWords is how long the messages of a kernel that has ended are read. A forked child may hold their pipe.
	lastWords = 200 * time.Millisecond
	// quotedStartBytes is how much a kernel that fails to start is quoted with.
	quotedStartBytes = 700
)

// kernel is a program of package kernels.
type kernel struct {
	// Fixed at construction.
	Child
	user     uint32
	streams  *streams
	requests *os.File
	pipe     *os.File // under messages
	exited   chan struct{}

	// started is closed once it is ready, or never will be. Only a spare's is replaced, under the agent's lock.
	started chan struct{}

	failure *guest.CellReport // why it never will; set before started is closed
	exit    *guest.Exit       // set before exited is closed

	// Owned by the cell that runs, once it has started.
	messages *bufio.Reader
	moveTo   string
}

func (a *Agent) prepareKernelCell(request guest.Start, in *codeContext) (cellRun, error) {
	if in.kernel == nil || in.kernel.dead() {
		if err := a.replaceKernel(request, in); err != nil {
			return cellRun{}, err
		}
	}
	user, err := a.allowedAccount(request.User, a.rules)
	if err != nil {
		return cellRun{}, err
	}
	user.Shell = usableShell(user.Shell)
	env := a.environment(request, user)
	k := in.kernel
	run := func(c *cell) int {
		select {
		case <-k.started:
		case <-c.stopped.Done():
			return guest.CellFailed
		}
		if k.failure != nil {
			c.reporter.report(*k.failure)
			return guest.CellKernelDied
		}
		next := kernels.Request{Code: request.Command, Env: changes(in.env, env), OwnEnv: request.Cell.Env}
		in.env = env
		next.Count = in.begin(request, c)
		return k.run(next, c)
	}
	return cellRun{child: k.Child, streams: k.streams, run: run}, nil
}

// replaceKernel gives a context the spare kernel, or else a new one.
func (a *Agent) replaceKernel(request guest.Start, in *codeContext) error {
	program := kernels.Programs[request.Cell.Language]
	start := request
	start.Key, start.Argv = request.Key|kernelKeys, program.Argv
	l, err := a.plan(start)
	if err != nil {
		return err
	}
	var spare *codeContext
	if request.Cell.Language == protocol.Python {
		spare = a.takeSpare(l)
	}
	if spare != nil {
		in.kernel, in.env = spare.kernel, spare.env
		in.kernel.moveTo = l.cwd
	} else {
		k, err := a.startKernel(l, program.Source)
		if err != nil {
			return l.explain(err)
		}
		in.kernel, in.env = k, l.env
	}
	in.lost = in.lost || in.count > 0
	in.count = 0
	return nil
}

func (a *Agent) startKernel(l *launch, source string) (*kernel, error) {
	files, err := openStdio(guest.Start{}, l.User)
	if err != nil {
		return nil, err
	}
	k := &kernel{user: l.User.UID, started: make(chan struct{}), exited: make(chan struct{})}
	var theirs [3]*os.File
	var errs [4]error
	theirs[0], errs[0] = memoryFile()
	_, errs[1] = theirs[0].WriteAt([]byte(source), 0)
	theirs[1], k.requests, errs[2] = os.Pipe()
	k.pipe, theirs[2], errs[3] = os.Pipe()
	defer closeAll(append(theirs[:], files.child[:]...)...)
	err = errors.Join(errs[:]...)
	if err == nil {
		l.attach(files, false)
		l.Attributes.Files = append(l.Attributes.Files, theirs[0].Fd(), theirs[1].Fd(), theirs[2].Fd())
		k.Child, err = a.system.Start(l.Program)
	}
	if err != nil {
		closeAll(k.requests, k.pipe, files.outputs[0], files.outputs[1])
		return nil, err
	}
	k.messages = bufio.NewReader(k.pipe)
	k.streams = &streams{files: files.outputs}
	go k.awaitExit(k.Exited)
	go k.awaitReady()
	return k, nil
}

func (k *kernel) dead() bool {
	select {
	case <-k.exited:
		return true
	default:
		return false
	}
}

func (k *kernel) awaitExit(exited <-chan syscall.WaitStatus) {
	k.exit = describeExit(<-exited, k.Tree)
	k.Tree.Kill() // what it has started
	closeAll(k.requests)
	_ = k.pipe.SetReadDeadline(time.Now().Add(lastWords))
	close(k.exited)
}

func (k *kernel) awaitReady() {
	defer close(k.started)
	var printed startOutput
	k.streams.read(&printed)
	kind, body, _ := k.next()
	if kind == "ready" {
		_, _ = io.Copy(io.Discard, body)
		k.streams.drain(nil)
		return
	}
	k.failure = &guest.CellReport{}
	if kind == "unavailable" {
		_ = decodeMessage(body, &k.failure.Unavailable) // or it is said below
	}
	how := k.end()
	k.streams.drain(nil)
	if k.failure.Unavailable == "" {
		k.failure.KernelEnded = fmt.Sprintf("%s as it started, after printing %q", how, printed.lastLines())
	}
}

// startOutput keeps the end of what a kernel prints as it starts.
type startOutput struct {
	tail []byte
	cut  bool
}

func (o *startOutput) text(_ int, data []byte) {
	o.tail = append(o.tail, data...)
	o.cut = o.cut || len(o.tail) > quotedStartBytes
	o.tail = o.tail[max(0, len(o.tail)-quotedStartBytes):]
}

// lastLines are whole, since a part of a secret would not be masked.
func (o *startOutput) lastLines() []byte {
	lines := o.tail
	if o.cut {
		_, lines, _ = bytes.Cut(lines, []byte("\n"))
	}
	return bytes.TrimSpace(lines)
}

// next returns the kind of the kernel's next message, and its JSON, which has to be read whole.
func (k *kernel) next() (kind string, body *io.LimitedReader, err error) {
	header, err := k.messages.ReadSlice('\n')
	if err != nil {
		return "", nil, err
	}
	body = &io.LimitedReader{R: k.messages}
	if _, err := fmt.Sscan(string(header), &kind, &body.N); err != nil || body.N < 0 {
		return "", nil, guest.ErrGarbled
	}
	return kind, body, nil
}

func decodeMessage(body *io.LimitedReader, into any) error {
	data, err := io.ReadAll(io.LimitReader(body, maxKernelMessage))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// end makes sure that a kernel which no longer answers is gone, and says how it went.
func (k *kernel) end() string {
	select {
	case <-k.exited:
	case <-time.After(time.Second): // its pipe closes before its status is known
		k.Tree.Kill()
		<-k.exited
	}
	closeAll(k.pipe)
	switch {
	case k.exit.OutOfMemory:
		return "was killed for want of memory"
	case k.exit.Signal != "":
		return "was ended by the signal " + k.exit.Signal
	}
	return fmt.Sprintf("exited with code %d", k.exit.Code)
}

// run returns the cell's exit code.
func (k *kernel) run(request kernels.Request, c *cell) int {
	request.MoveTo, k.moveTo = k.moveTo, ""
	k.streams.drain(c.reporter)
	finish := c.enforceStop()
	failure, err := k.exchange(request, c.reporter)
	var ended string
	if killed := finish(); killed {
		k.end()
		ended = "ignored the interrupt, and was ended"
	} else if err != nil {
		ended = k.end()
	}
	k.streams.drain(nil)
	c.reporter.flush()
	switch {
	case ended != "":
		c.reporter.report(guest.CellReport{KernelEnded: ended})
		return guest.CellKernelDied
	case failure != nil:
		c.reporter.report(guest.CellReport{Error: failure})
		return guest.CellFailed
	}
	return guest.CellSucceeded
}

// exchange sends a request, and reports its results until its end.
func (k *kernel) exchange(request kernels.Request, to *reporter) (failure *protocol.CellError, err error) {
	if err := json.NewEncoder(k.requests).Encode(request); err != nil {
		return nil, err
	}
	for {
		kind, body, err := k.next()
		if err != nil {
			return nil, err
		}
		if kind == "end" {
			err = decodeMessage(body, &failure)
			return failure, err
		}
		k.streams.drain(to) // what was printed before it comes before it
		to.result(body, body.N)
		if _, err := io.Copy(io.Discard, body); err != nil {
			return nil, err
		}
	}
}
