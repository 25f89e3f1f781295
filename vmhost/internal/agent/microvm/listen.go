//go:build linux

package microvm

import (
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// listen serves the host over vsock if the machine has that device, and otherwise over its serial port.
// It returns only on failure.
func listen(handle func(guest.Request, *guest.Stream)) error {
	const vsockDevice = "0x0013"
	if findAttribute("/sys/bus/virtio/devices/*/device", vsockDevice) != "" {
		return listenVsock(handle)
	}
	path, err := AwaitSerialPort()
	if err != nil {
		return err
	}
	port, err := os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	link := agent.Poll(port)
	link.OutlastHost = true
	return guest.Serve(link, handle)
}

// AwaitSerialPort returns the path of the port that leads to the host.
func AwaitSerialPort() (string, error) {
	var name string
	err := system.Await("the serial port", func() bool {
		name = findAttribute("/sys/class/virtio-ports/*/name", devices.SerialPort)
		return name != "" && system.Exists("/dev/"+name)
	})
	return "/dev/" + name, err
}

// findAttribute returns the name of the device that has the value in a file that matches pattern.
func findAttribute(pattern, value string) string {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		if content, _ := os.ReadFile(path); strings.TrimSpace(string(content)) == value {
			return filepath.Base(filepath.Dir(path))
		}
	}
	return ""
}

func listenVsock(handle func(guest.Request, *guest.Stream)) error {
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, devices.AgentPort, nil)
	if err != nil {
		return err
	}
	port := guest.NewConns()
	go acceptHost(listener, port)
	return guest.Serve(port, handle)
}

func acceptHost(listener net.Listener, port *guest.Conns) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			continue // one connection failed, or memory ran short for a moment
		}
		if peer, ok := conn.RemoteAddr().(*vsock.Addr); !ok || peer.ContextID != vsock.Host {
			_ = conn.Close()
			continue
		}
		port.Switch(conn)
	}
}
