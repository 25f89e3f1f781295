package cli

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/certs"
)

const dataFlagUsage = `the data folder of "berth up" (default $BERTH_DATA, else ~/.local/share/berth)`

// Who the user of a local "berth up" is.
const (
	localTenant   = "default"
	localSubject  = "local"
	localTokenTTL = time.Hour
	localLinkTTL  = 24 * time.Hour // of the link that "berth up" prints
)

func signLocal(key []byte, ttl time.Duration, scopes ...protocol.Scope) (string, error) {
	user := cluster.Principal{Tenant: localTenant, Owner: cluster.Owner{Subject: localSubject}, Scopes: scopes}
	token, _, err := auth.Sign(key, user, ttl)
	return token, err
}

// defaultDataDir is empty for a user with no home folder.
func defaultDataDir() string {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "berth")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".local", "share", "berth")
}

// ChooseDataDir returns the folder named by --data, BERTH_DATA or the default.
func ChooseDataDir(flag string) (string, error) {
	dir := cmp.Or(flag, Getenv("BERTH_DATA"), defaultDataDir())
	if dir == "" {
		return "", errors.New("there is no home folder to keep data in; give --data or set BERTH_DATA")
	}
	return dir, nil
}

// KeyFile holds the keys of that name: token, cluster or master.
func KeyFile(dir, name string) string { return filepath.Join(dir, "keys", name+".key") }

// urlFile holds the address of the last "berth up" on dir, running or not.
func urlFile(dir string) string { return filepath.Join(dir, "url") }

// certFile links to the certificate of a "berth up" that serves TLS, which client verbs then trust.
func certFile(dir string) string { return filepath.Join(dir, "gateway.crt") }

// Announce leaves the address of a "berth up" in its data folder for client verbs, and prints a link to a
// terminal, with the vmhost's notice. tls is nil for plain HTTP.
func Announce(
	out io.Writer, dir string, address net.Addr, tokenKey []byte, tls *certs.Store, certPath, notice string,
) error {
	host, port, _ := net.SplitHostPort(address.String())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	url := "http://" + net.JoinHostPort(host, port)
	_ = os.Remove(certFile(dir)) // of an earlier run, if there is one
	if tls != nil {
		url = "https://" + net.JoinHostPort(certifiedName(tls.Leaf(), host), port)
		cert, err := filepath.Abs(certPath)
		if err != nil {
			return err
		}
		if err := os.Symlink(cert, certFile(dir)); err != nil {
			return err
		}
	}
	if err := os.WriteFile(urlFile(dir), []byte(url+"\n"), 0o600); err != nil {
		return err
	}
	token, err := signLocal(tokenKey, localLinkTTL, protocol.ScopeAdmin)
	if err != nil {
		return err
	}
	shell := os.Args[0] + " shell"
	if dir != defaultDataDir() {
		shell += " --data " + strconv.Quote(dir)
	}
	_, err = fmt.Fprintf(out, "\nBerth is up. Open a terminal in your browser:\n\n  %s/#token=%s\n\n"+
		"or run: %s\nCtrl-C stores every session and stops.\n\n%s\n\n", url, token, shell, notice)
	return err
}

// certifiedName returns what to call this computer so that its certificate is accepted.
func certifiedName(cert *x509.Certificate, address string) string {
	for _, name := range append([]string{address, "localhost"}, cert.DNSNames...) {
		if !strings.Contains(name, "*") && cert.VerifyHostname(name) == nil {
			return name
		}
	}
	return address
}
