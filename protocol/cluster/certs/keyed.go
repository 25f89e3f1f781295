package certs

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/berth-sh/berth/protocol/cluster"
)

// Link is one end of the encrypted, mutually authenticated link between gateways and vmhosts.
type Link interface {
	// Listen serves TLS on a listener.
	Listen(plain net.Listener) net.Listener
	// Dial connects and shakes hands.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}

var errWrongKey = errors.New("the other end does not have this cluster's key")

// Keyed is a [Link] that needs nothing but the cluster key. Each key of the ring gives
// an Ed25519 key pair. An end shows the first, and accepts a peer that proves to have any.
type Keyed struct {
	own      tls.Certificate
	accepted []ed25519.PublicKey
}

// FromKey returns the link of the cluster that has a ring.
func FromKey(ring []byte) (*Keyed, error) {
	k := &Keyed{}
	for i, key := range cluster.Keys(ring) {
		if len(key) == 0 {
			return nil, errors.New("a cluster key is empty")
		}
		seed, err := hkdf.Key(sha256.New, key, nil, "berth cluster link", ed25519.SeedSize)
		if err != nil {
			return nil, fmt.Errorf("derive the link's key: %w", err)
		}
		private := ed25519.NewKeyFromSeed(seed)
		k.accepted = append(k.accepted, private.Public().(ed25519.PublicKey))
		if i > 0 {
			continue
		}
		// The certificate only carries the key: it has no name to match and no date to pass.
		blank := &x509.Certificate{}
		der, err := x509.CreateCertificate(rand.Reader, blank, blank, private.Public(), private)
		if err != nil {
			return nil, fmt.Errorf("make the link's certificate: %w", err)
		}
		k.own = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	}
	return k, nil
}

// Listen offers only HTTP/1.1, which WebSockets need.
func (k *Keyed) Listen(plain net.Listener) net.Listener { return tls.NewListener(plain, k.config()) }

func (k *Keyed) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dial(ctx, network, address, k.config())
}

// config is the same for both ends.
func (k *Keyed) config() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{k.own},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// There is no authority to ask. The handshake proves that the peer has the key of its certificate,
		// and verify knows that key.
		InsecureSkipVerify: true,
		VerifyConnection:   k.verify,
	}
}

func (k *Keyed) verify(state tls.ConnectionState) error {
	known := func(key ed25519.PublicKey) bool { return key.Equal(state.PeerCertificates[0].PublicKey) }
	if len(state.PeerCertificates) == 0 || !slices.ContainsFunc(k.accepted, known) {
		return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: errWrongKey}
	}
	return nil
}
