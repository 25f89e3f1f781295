// Package sshserver ends an SSH connection on the user's own computer, and does what it asks through the Go SDK.
// So a guest needs no sshd, and the token's scopes, the session's policy and its audit trail apply.
package sshserver

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"io"
	"net"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol/client"
)

// DefaultUser is the SSH user that stands for the template's own. SSH has no way to name none.
const DefaultUser = "_default"

// version must start as OpenSSH's does, or its client does not say when it stops reading a command's output.
const version = "SSH-2.0-OpenSSH_compatible_Berth"

// maxChannels bounds the commands, file sessions and forwarded connections that are open at once.
const maxChannels = 320

// Target is a session, and the user to be in it. An empty User is the template's.
type Target struct {
	Client  *client.Client
	Session string
	User    string
}

// server is one SSH connection.
type server struct {
	Target
	noting sync.Mutex // guards notes
	notes  io.Writer
}

// Serve speaks SSH on in and out, as the user that the client names, until in or ctx ends. It then hangs up on
// what the connection started. Refusals that SSH has no words for are explained on notes.
//
// Nobody is asked for a key: whoever can write to in could use the token anyway.
func Serve(ctx context.Context, c *client.Client, session string, in io.Reader, out, notes io.Writer) error {
	config, err := newConfig()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	transport := newTransport(in, out, stop)
	context.AfterFunc(ctx, func() { _ = transport.Close() })
	conn, channels, requests, err := ssh.NewServerConn(transport, config)
	if err != nil {
		return fmt.Errorf("speak SSH on standard input: %w", err)
	}
	s := &server{Target: Target{Client: c, Session: session}, notes: notes}
	if conn.User() != DefaultUser {
		s.User = conn.User()
	}

	var workers sync.WaitGroup
	workers.Go(func() { s.refuseAll(requests) })
	open := make(chan struct{}, maxChannels)
	for channel := range channels {
		select {
		case open <- struct{}{}:
			workers.Go(func() {
				s.serveChannel(ctx, channel)
				<-open
			})
		default:
			s.reject(channel, ssh.ResourceShortage, fmt.Errorf("a connection may have %d channels open", maxChannels))
		}
	}
	stop()
	workers.Wait()
	return nil
}

// newConfig has a new host key each time, so that there is none to keep, or to steal.
func newConfig() (*ssh.ServerConfig, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: version}
	config.AddHostKey(signer)
	return config, nil
}

func (s *server) serveChannel(ctx context.Context, channel ssh.NewChannel) {
	switch kind := channel.ChannelType(); kind {
	case "session":
		s.serveSession(ctx, channel)
	case "direct-tcpip":
		s.forward(ctx, channel)
	case "direct-streamlocal@openssh.com":
		s.reject(channel, ssh.Prohibited, unsupported("forwarding to a Unix socket"))
	default:
		s.reject(channel, ssh.UnknownChannelType, unsupported(fmt.Sprintf("a channel of type %.40q", kind)))
	}
}

// refuseAll answers the requests that concern the whole connection. A refusal is all that a keep-alive
// asks for, so one wakes nothing.
func (s *server) refuseAll(requests <-chan *ssh.Request) {
	for request := range requests {
		if request.Type == "tcpip-forward" || request.Type == "streamlocal-forward@openssh.com" {
			s.note(unsupported("remote forwarding (-R)"))
		}
		_ = request.Reply(false, nil) // fails only once the connection has ended
	}
}

func (s *server) reject(channel ssh.NewChannel, reason ssh.RejectionReason, why error) {
	s.note(why)
	_ = channel.Reject(reason, output.Printable(why.Error())) // fails only once the connection has ended
}

func (s *server) note(what error) {
	s.noting.Lock()
	defer s.noting.Unlock()
	note(s.notes, what, output.IsTerminal(s.notes))
}

// note writes one line. A terminal that ssh has made raw needs to be told to return the cursor.
func note(to io.Writer, what error, terminal bool) {
	end := "\n"
	if terminal {
		end = "\r\n"
	}
	_, _ = io.WriteString(to, "berth: "+output.Printable(what.Error())+end) // there is nowhere else to say it
}

func unsupported(what string) error { return fmt.Errorf("%s is not supported", what) }

// transport is a reader and a writer as the connection that package ssh asks for.
type transport struct {
	*io.PipeReader
	io.Writer
	unaddressed
}

// unaddressed lends a transport the methods that mean nothing to it.
type unaddressed struct{ net.Conn }

// newTransport calls ended before its reader sees the end of in. A channel that ends with its
// connection can then be told from one whose input is complete.
func newTransport(in io.Reader, out io.Writer, ended func()) net.Conn {
	reader, writer := io.Pipe()
	// Nothing can interrupt a read of standard input, so this may last as long as the program.
	go func() {
		_, err := io.Copy(writer, in)
		ended()
		writer.CloseWithError(err)
	}()
	addresses, _ := net.Pipe()
	return transport{reader, out, unaddressed{addresses}}
}
