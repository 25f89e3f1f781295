package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"time"
)

// Authority signs the certificates that a guest is shown. The same seed gives the same authority.
//
// Sleeping guests hold its certificate, so nothing that goes into that may ever change.
type Authority struct {
	certificate  *x509.Certificate
	key, leafKey *ecdsa.PrivateKey
}

// NewAuthority takes 32 secret bytes.
func NewAuthority(seed []byte) (*Authority, error) {
	if len(seed) != 32 {
		return nil, fmt.Errorf("an authority's seed has 32 bytes, not %d", len(seed))
	}
	key, err := deriveKey(seed, "authority")
	if err != nil {
		return nil, err
	}
	leafKey, err := deriveKey(seed, "leaf")
	if err != nil {
		return nil, err
	}
	public, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(public)
	name := pkix.Name{Organization: []string{"Berth"}, CommonName: fmt.Sprintf("Berth authority %x", id[:8])}
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(id[:16]), SubjectKeyId: id[:20], Subject: name,
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2120, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	// Without a source of randomness, ECDSA signs as in RFC 6979.
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("sign the authority's certificate: %w", err)
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &Authority{certificate: certificate, key: key, leafKey: leafKey}, nil
}

func deriveKey(seed []byte, purpose string) (*ecdsa.PrivateKey, error) {
	// One scalar in four billion is beyond the curve's order.
	for attempt := 0; ; attempt++ {
		scalar, err := hkdf.Key(sha256.New, seed, nil, fmt.Sprintf("berth egress %s %d", purpose, attempt), 32)
		if err != nil {
			return nil, fmt.Errorf("derive the %s key: %w", purpose, err)
		}
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar); err == nil {
			return key, nil
		}
	}
}

// PEM returns the certificate that the guest must trust.
func (a *Authority) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw}))
}

// leaf returns a certificate for one connection. That costs less than the handshake, so none is kept.
func (a *Authority) leaf(to target, now time.Time) (*tls.Certificate, error) {
	const margin = 30 * 24 * time.Hour // for a guest whose clock is wrong
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Berth"}}, NotBefore: now.Add(-margin), NotAfter: now.Add(margin),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if len(to.host()) <= 64 {
		template.Subject.CommonName = to.host()
	}
	if to.name != "" {
		template.DNSNames = []string{to.name}
	} else {
		template.IPAddresses = []net.IP{to.address.AsSlice()}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", to.host(), err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}, nil
}
