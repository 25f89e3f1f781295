package e2e

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// withBareLink gives use a session, and the link of a machine of the same image and size that has no agent.
// A shell reads its commands straight from that link, and has a PTY's master and slave as descriptors 3 and 4.
func withBareLink(b *testing.B, use func(session Box, bare net.Conn)) {
	useMicroVM(b)
	up := startUp(b, b.TempDir())
	session := up.NewBox(b, NoCheckpoints()) // as the bare machine has none
	if up.Session(b, session.ID).Driver != "qemu" {
		b.Skip("the bare link is a serial port, which only QEMU's machines have")
	}
	use(session, bareBase(b, session).link(b))
}

// BenchmarkGuestEcho times a keystroke in a session: beside cat alone between the link and a PTY, and beside a flood.
func BenchmarkGuestEcho(b *testing.B) {
	withBareLink(b, func(session Box, bare net.Conn) {
		Must(b, Failure(fmt.Fprintf(bare, "(%s) <&4 >&4 & cat <&3 & exec cat >&3\n", echoing)))
		quiet := keystrokes(b, thinTerminal(b, session, echoing))
		samples := figures.Interleave(7, keystrokes(b, bare), quiet, func() []float64 {
			defer flood(b, session)()
			return quiet()
		})
		record(b,
			figures.Of("Keystroke echo in a microVM", "ms", samples[1]).Versus("a bare byte through a guest's PTY",
				samples[0]).AtMost(2),
			figures.Of("Keystroke echo while another terminal floods", "ms", samples[2]).Versus("itself when quiet",
				samples[1]).TailAtMost(10),
		)
	})
}

// flood returns once a new terminal of the session is printing as fast as it can, to a client that keeps up.
func flood(b *testing.B, session Box) (stop func()) {
	terminal := thinTerminal(b, session, "exec seq inf")
	Must(b, Failure(io.CopyN(io.Discard, terminal, 256<<10)))
	var ended atomic.Bool
	read := make(chan int64)
	go func() {
		n, _ := io.Copy(io.Discard, terminal)
		ended.Store(true)
		read <- n
	}()
	return func() {
		early := ended.Load()
		Must(b, Failure(terminal.Write([]byte("\x03"))))
		if n := <-read; early || n == 0 {
			b.Fatalf("the flood did not last: it ended after %d more bytes", n)
		}
		time.Sleep(50 * time.Millisecond) // for the guest to clear up after it
	}
}

// BenchmarkGuestTransfer times a command's output and a file's way in and out, beside dd alone on the link.
func BenchmarkGuestTransfer(b *testing.B) {
	const size, block = 32 << 20, 128 << 10
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	withBareLink(b, func(session Box, bare net.Conn) {
		bareIn := func(file string) func() []float64 {
			return func() []float64 {
				Must(b,
					Failure(fmt.Fprintf(bare,
						"rm -f file; printf .; dd of=%s bs=%d count=%d iflag=fullblock status=none; printf .\n",
						file, block, size/block)))
				expect(b, bare, ".")
				return rate(size, func() {
					Must(b, Failure(bare.Write(content)))
					expect(b, bare, ".")
				})
			}
		}
		// Starting the program is no part of the time, which runs from the first byte.
		fromFirstByte := func(from io.Reader) []float64 {
			receiveAll(b, from, content[:1])
			return rate(size, func() { receiveAll(b, from, content[1:]) })
		}
		bareOut := func(command string) func() []float64 {
			return func() []float64 {
				Must(b, Failure(fmt.Fprintln(bare, command)))
				return fromFirstByte(bare)
			}
		}
		printFile := fmt.Sprintf("dd if=source bs=%d status=none", block)
		upload := func(name string) []float64 {
			return rate(size, func() {
				Must(b, Failure(session.Client.WriteFile(Bounded(b), session.ID, name, bytes.NewReader(content))))
			})
		}
		upload("source")
		bareIn("source")()

		samples := figures.Interleave(7,
			bareOut(printFile),
			func() []float64 {
				process := session.Begin(b, protocol.ProcessRequest{Command: "read; " + printFile, Stdin: true})
				output, err := session.Client.Output(Bounded(b), session.ID, process,
					client.OutputOptions{Follow: true})
				Must(b, err)
				defer output.Close()
				go func() {
					// Or no output comes.
					_ = session.Client.WriteStdin(b.Context(), session.ID, process, []byte("\n"), client.StdinOptions{})
				}()
				return fromFirstByte(output)
			},
			func() []float64 {
				file, err := session.Client.ReadFile(Bounded(b), session.ID, "source")
				Must(b, err)
				defer file.Close()
				return fromFirstByte(file)
			},
			bareIn("/dev/null"),
			bareIn("file"),
			func() []float64 {
				session.Want(b, "rm -f file", "")
				return upload("file")
			},
			bareOut(printFile+" | cat"),
		)
		session.Want(b, "md5sum <file", fmt.Sprintf("%x  -", md5.Sum(content)))
		record(b,
			figures.Of("Command output", "MiB/s", samples[1]).Versus("the bare link, outwards", samples[0]).
				AtLeast(0.5),
			figures.Of("Command output", "MiB/s", samples[1]).Versus("the bare link behind a pipe", samples[6]),
			figures.Of("File download", "MiB/s", samples[2]).Versus("the bare link, outwards", samples[0]).AtLeast(0.5),
			figures.Of("File upload", "MiB/s", samples[5]).Versus("the bare link, inwards", samples[3]).AtLeast(0.5),
			figures.Of("File upload", "MiB/s", samples[5]).Versus("the bare link into a file", samples[4]),
		)
	})
}
