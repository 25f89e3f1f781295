package e2e

import (
	"fmt"
	"io"
	"net"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// wantPython runs a script with the standard modules that a look at the network needs.
func wantPython(t *testing.T, b Box, script, want string) {
	t.Helper()
	b.Want(t, "python3 - <<'END'\nimport ipaddress, os, socket, time\n"+script+"\nEND", want)
}

func (o *outside) testLooksLikeAMachine(t *testing.T) {
	b := o.NewBox(t, protocol.CreateRequest{Env: o.env(), Network: &protocol.Network{Allow: []string{"*.berth.test"}}})

	look := func(t *testing.T) {
		b.Want(t, `echo $(hostname -I); hostname -i; awk '$2 == "00000000" { print $1 }' /proc/net/route`,
			"198.18.0.1\n127.0.1.1\neth0")
		// Connecting a UDP socket sends nothing. The one datagram goes to the guest's own gateway.
		wantPython(t, b, `
print([name for _, name in sorted(socket.if_nameindex())])
probe = socket.socket(type=socket.SOCK_DGRAM)
probe.connect(("198.18.9.9", 80))
print(probe.getsockname()[0])
probe.connect(("198.18.0.254", 80))
try:
    probe.send(b"x")
    probe.recv(1)
except (ConnectionRefusedError, PermissionError):
    print("refused")`, "['lo', 'eth0']\n198.18.0.1\nrefused")
	}
	t.Run("an interface, an address and a route", look)

	t.Run("a name's address passes a check for private ones, unless it is one", func(t *testing.T) {
		wantPython(t, b, `
public, twin, web = (ipaddress.ip_address(socket.gethostbyname(n + ".berth.test")) for n in ("public", "twin", "web"))
print(public, twin != public, twin.is_global, web.is_global, web.is_loopback)`, "93.184.216.34 True True False False")
	})

	t.Run("a server is reached at any of the guest's addresses, through a pause", func(t *testing.T) {
		server := b.Begin(t, Job{Argv: []string{"python3", "-uc", `
import select, socket
hosts = socket.gethostname(), "198.18.0.1", "fdbe:4274::1"
servers = [socket.create_server((host, 8100 + i), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
           for i, host in enumerate(hosts)]
near = socket.create_connection(servers[0].getsockname())
far, _ = servers[0].accept()
print("ready")
while True:
    for server in select.select(servers, [], [])[0]:
        near.sendall(b"%d" % server.getsockname()[1])
        with server.accept()[0] as conn:
            conn.sendall(far.recv(4))`}})
		b.AwaitOutput(t, server, "ready")
		b.Pause(t, b.ID)
		for port := 8100; port < 8103; port++ {
			conn, err := b.Client.DialPort(Bounded(t), b.ID, port)
			Must(t, err)
			got, err := io.ReadAll(conn)
			conn.Close()
			if string(got) != fmt.Sprint(port) {
				t.Errorf("port %d says %q, with the error %v", port, got, err)
			}
		}
		look(t)
	})

	t.Run("a pause resets the connections of programs that only read", func(t *testing.T) {
		reader := b.Begin(t, Job{Argv: []string{"python3", "-uc", `
import os, socket
quiet, flooded = (socket.create_connection(("web.berth.test", int(os.environ["GREETER"]))) for _ in range(2))
flooded.sendall(bytes(300000))
print(quiet.recv(8).decode())
for conn in quiet, flooded:
    try:
        while conn.recv(1 << 20): pass
    except ConnectionResetError:
        print("reset")`}})
		b.AwaitOutput(t, reader, "welcome")
		b.Pause(t, b.ID)
		b.Want(t, "true", "")
		if result := b.Wait(t, reader); result.Stdout != "welcome\n\nreset\nreset\n" {
			t.Errorf("got %+v", result)
		}
	})

	t.Run("a server that never closes its end holds no place", func(t *testing.T) {
		wantPython(t, b, fmt.Sprintf(`
address = socket.gethostbyname("web.berth.test"), %s
patient = socket.create_connection(address)
patient.sendall(b"wait")
patient.shutdown(socket.SHUT_WR)
assert patient.recv(1) == b"!"
for i in range(300):
    with socket.create_connection(address) as conn:
        assert conn.recv(1) == b"!"
with socket.create_connection(address) as conn:
    conn.sendall(b"tell")
print(patient.recv(4).decode())`, startStubbornServer(t)), "told")
	})

	t.Run("12,000 folders can be watched", func(t *testing.T) {
		wantPython(t, b, `
import ctypes
libc = ctypes.CDLL(None)
inotify = libc.inotify_init()
os.chdir("/dev/shm")
for i in range(12000):
    os.mkdir(b"%d" % i)
print(sum(libc.inotify_add_watch(inotify, b"%d" % i, 0x100) > 0 for i in range(12000)))
print(sum(libc.inotify_init() >= 0 for i in range(200)))
for i in range(12000):
    os.rmdir(b"%d" % i)`, "12000\n200")
	})

	t.Run("the files that name things stay as the user left them", func(t *testing.T) {
		b.Want(t, `echo '127.0.0.9 mine.test' | sudo tee -a /etc/hosts >/dev/null; sudo chmod 666 /etc/hosts
			echo 'options ndots:2' | sudo tee -a /etc/resolv.conf >/dev/null; hostname > parent`, "")
		forked, err := b.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{})
		Must(t, err)
		fork := Box{Site: b.Site, ID: forked.ID}
		const kept = `getent hosts mine.test | cut -d' ' -f1; stat -c %a /etc/hosts; tail -1 /etc/resolv.conf
			grep -c berth- /etc/hosts; grep -c nameserver /etc/resolv.conf; getent hosts $(hostname) | cut -d' ' -f1`
		const want = "127.0.0.9\n666\noptions ndots:2\n1\n1\n127.0.1.1"
		fork.Want(t, kept, want)
		fork.Want(t, `hostname; getent hosts $(cat parent) | cut -d' ' -f1`, "berth-"+fork.ID[2:8]+"\n127.0.1.1")

		fork.Want(t, "echo mine | sudo tee /etc/hostname && sudo hostname mine", "mine")
		fork.Pause(t, fork.ID)
		fork.Want(t, "hostname", "mine")
		fork.CLI(t, "restart", fork.ID)
		fork.Want(t, "hostname; "+kept, "mine\n"+want)
	})
}

// startStubbornServer returns the port of a server that greets, and never closes. It tells the client
// that said "wait" when another says "tell".
func startStubbornServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	waiting := make(chan net.Conn, 1)
	serve := func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.WriteString(conn, "!")
		switch said, _ := io.ReadAll(conn); string(said) {
		case "wait":
			waiting <- conn
		case "tell":
			_, _ = io.WriteString(<-waiting, "told")
		}
		<-t.Context().Done()
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return outsidePort(listener)
}
