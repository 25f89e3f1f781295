//go:build linux

package agent

import (
	"encoding/binary"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// attribute is part of a netlink request. Its value has a fixed size.
type attribute struct {
	kind  uint16
	value any
}

// addToKernel makes an address, a route or a rule.
func addToKernel(kind uint16, header any, attributes ...attribute) error {
	var body []byte
	var err error
	put := func(value any) {
		if err == nil {
			body, err = binary.Append(body, binary.NativeEndian, value)
			body = append(body, make([]byte, -len(body)&(unix.NLA_ALIGNTO-1))...)
		}
	}
	put(unix.NlMsghdr{Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK | unix.NLM_F_CREATE | unix.NLM_F_EXCL})
	put(header)
	for _, a := range attributes {
		put(unix.RtAttr{Len: uint16(unix.SizeofRtAttr + binary.Size(a.value)), Type: a.kind})
		put(a.value)
	}
	if err != nil {
		return err
	}
	binary.NativeEndian.PutUint32(body, uint32(len(body)))

	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if _, err := unix.Write(socket, body); err != nil {
		return err
	}
	answer := make([]byte, 1024)
	if n, err := unix.Read(socket, answer); err != nil || n < unix.SizeofNlMsghdr+4 {
		return errors.Join(errors.New("the kernel did not answer"), err)
	}
	if code := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); code != 0 {
		return syscall.Errno(-code)
	}
	return nil
}
