// Package certs makes TLS connections from the cluster key, or from PEM files that may be replaced at any time.
package certs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/text"
)

const (
	maxFileBytes = 1 << 20
	dialTimeout  = 3 * time.Second
)

// Pair is a certificate chain and its key, as a setting.
type Pair struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
}

// Check returns what is wrong without reading a file.
func (p Pair) Check() error {
	if (p.CertFile == "") != (p.KeyFile == "") {
		return errors.New("cert_file and key_file go together")
	}
	return nil
}

// Files is one end of a TLS connection.
type Files struct {
	Pair `yaml:",inline"`
	// CAFile has the authorities that the other end's certificate must come from.
	// Without it a server asks for none, and a client trusts the system's.
	CAFile string `yaml:"ca_file"`
	// ServerName is what a client expects in that certificate, if not the host that it dials.
	ServerName string `yaml:"server_name"`
}

// Mutual is the setting for both ends of a link on which each proves itself.
type Mutual struct {
	Files `yaml:",inline"`
}

// Check returns what is wrong without reading a file.
func (m Mutual) Check() error {
	if m != (Mutual{}) && (m.CertFile == "" || m.KeyFile == "" || m.CAFile == "") {
		return errors.New("cert_file, key_file and ca_file are all required")
	}
	return nil
}

// Store reads its files at each handshake. While they are unusable, as when only one
// of a pair has been replaced, it goes on with the last that were good.
type Store struct {
	files Files
	log   *slog.Logger

	mu      sync.Mutex
	texts   [3]string // as last read
	failure string    // as last logged
	good    material
}

type material struct {
	own         []tls.Certificate
	authorities *x509.CertPool
}

// Open fails unless the files can be used now.
func Open(files Files, log *slog.Logger) (*Store, error) {
	s := &Store{files: files, log: log}
	if err := files.Check(); err != nil {
		return nil, err
	}
	if _, err := s.reload(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Store) reload() (changed bool, err error) {
	f := s.files
	var texts [3]string
	for i, path := range []string{f.CertFile, f.KeyFile, f.CAFile} {
		texts[i], err = readPEM(path)
		if err != nil {
			return false, err
		}
	}
	if texts == s.texts {
		return false, nil
	}
	s.texts = texts
	var next material
	if f.CertFile != "" {
		own, err := tls.X509KeyPair([]byte(texts[0]), []byte(texts[1]))
		if err != nil {
			return false, fmt.Errorf("certificate %s with key %s: %w", f.CertFile, f.KeyFile, err)
		}
		next.own = []tls.Certificate{own}
	}
	if f.CAFile != "" {
		next.authorities = x509.NewCertPool()
		if err := trust(next.authorities, f.CAFile, texts[2]); err != nil {
			return false, err
		}
	}
	s.good = next
	return true, nil
}

func (s *Store) current() material {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch changed, err := s.reload(); {
	case changed:
		s.failure = ""
		s.log.Info("read new certificates", "file", cmp.Or(s.files.CertFile, s.files.CAFile))
	case err != nil && err.Error() != s.failure:
		s.failure = err.Error()
		s.log.Warn("cannot use the changed certificates; the last good ones stay in use", "error", err)
	}
	return s.good
}

// Leaf returns the store's own certificate. It must have one.
func (s *Store) Leaf() *x509.Certificate { return s.current().own[0].Leaf }

// Listen serves TLS on a listener. It offers only HTTP/1.1, which WebSockets need.
func (s *Store) Listen(plain net.Listener) net.Listener {
	return tls.NewListener(plain, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		m := s.current()
		config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: m.own, NextProtos: []string{"http/1.1"}}
		if m.authorities != nil {
			config.ClientAuth = tls.RequireAndVerifyClientCert
			config.ClientCAs = m.authorities
			config.SessionTicketsDisabled = true // a resumed session would outlive the authority that admitted it
		}
		return config, nil
	}})
}

func (s *Store) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	m := s.current()
	return dial(ctx, network, address, &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: m.own, RootCAs: m.authorities, ServerName: s.files.ServerName,
	})
}

func dial(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}
	return dialer.DialContext(ctx, network, address)
}

// Roots returns the system's authorities and those in the PEM files.
func Roots(paths ...string) (*x509.CertPool, error) {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, path := range paths {
		if err := Trust(pool, path); err != nil {
			return nil, err
		}
	}
	return pool, nil
}

// Trust adds the certificates in a PEM file to a pool.
func Trust(pool *x509.CertPool, path string) error {
	pem, err := readPEM(path)
	if err != nil {
		return err
	}
	return trust(pool, path, pem)
}

func trust(pool *x509.CertPool, path, pem string) error {
	if !pool.AppendCertsFromPEM([]byte(pem)) {
		return fmt.Errorf("%s has no certificate: expected PEM text with -----BEGIN CERTIFICATE-----", path)
	}
	return nil
}

// readPEM returns a file's lines without what pasting or joining files leaves around them, which is
// anything but visible ASCII. No path reads as nothing.
func readPEM(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	content, err := text.ReadFile(path, maxFileBytes)
	if err != nil {
		return "", err
	}
	lines := strings.Split(string(content), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimFunc(line, func(r rune) bool { return r <= ' ' || r > '~' })
	}
	return strings.Join(lines, "\n") + "\n", nil
}

// ServerLog returns the error log for an HTTP server that serves TLS. Failed
// handshakes are only for debugging, since every probe and port scan makes one.
func ServerLog(to *slog.Logger) *log.Logger { return log.New(serverLog{to}, "", 0) }

type serverLog struct{ log *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	level := slog.LevelWarn
	if bytes.HasPrefix(line, []byte("http: TLS handshake error")) {
		level = slog.LevelDebug
	}
	l.log.Log(context.Background(), level, string(bytes.TrimSpace(line)))
	return len(line), nil
}
