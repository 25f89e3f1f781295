package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
	"github.com/berth-sh/berth/protocol/cluster/certs"
)

// connection is the gateway that a client verb talks to.
type connection struct {
	*client.Client
	token string // empty when tokens are signed here
	local bool   // the address is that of the local "berth up"
}

// connect follows a client verb's flags and the environment, and takes what they leave out from the local "berth up".
func connect(flags *pflag.FlagSet) (connection, error) {
	urlFlag, _ := flags.GetString("url")
	dataFlag, _ := flags.GetString("data")
	url := cmp.Or(Trim(urlFlag), Getenv("BERTH_URL"))
	token := Getenv("BERTH_TOKEN")
	if url != "" && token != "" {
		transport := http.DefaultTransport.(*http.Transport).Clone()
		if err := trustAlso(transport); err != nil {
			return connection{}, err
		}
		c, err := client.New(url, token, client.WithHTTPClient(&http.Client{Transport: transport}))
		return connection{Client: c, token: token}, err
	}
	dir, err := ChooseDataDir(dataFlag)
	if err != nil {
		return connection{}, err
	}
	c, err := connectLocally(dir, url, token)
	return connection{Client: c, token: token, local: true}, err
}

func connectLocally(dir, url, token string) (*client.Client, error) {
	line, err := os.ReadFile(urlFile(dir))
	localURL := strings.TrimRight(Trim(string(line)), "/")
	switch {
	case url != "" && (err != nil || strings.TrimRight(url, "/") != localURL):
		return nil, fmt.Errorf(`set BERTH_TOKEN: the URL is not that of the "berth up" in %s, `+
			`and tokens signed here go nowhere else`, dir)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf(`no "berth up" has run with the data folder %s: `+
			`start one in another terminal, give its --data, or set BERTH_URL and BERTH_TOKEN`, dir)
	case err != nil:
		return nil, err
	}
	transport := &http.Transport{} // with no proxy, so that the token goes straight to that address
	if strings.HasPrefix(localURL, "https:") {
		if err := trustAlso(transport, certFile(dir)); err != nil {
			return nil, err
		}
	}
	direct := client.WithHTTPClient(&http.Client{Transport: transport})
	if token != "" {
		return client.New(localURL, token, direct)
	}
	keys, err := keyfile.LoadAll(KeyFile(dir, "token"))
	if err != nil {
		return nil, fmt.Errorf(`read the key of "berth up" (or set BERTH_TOKEN): %w`, err)
	}
	sign := func(context.Context) (string, error) { // whoever can read the key could sign any scope
		return signLocal(keys[0], localTokenTTL, protocol.ScopeAdmin, protocol.ScopeOperator)
	}
	c, err := client.New(localURL, "", direct, client.WithTokenSource(sign))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", urlFile(dir), err)
	}
	return c, nil
}

// trustAlso adds the certificates in the files, and in BERTH_CA_FILE, to the system's.
func trustAlso(transport *http.Transport, files ...string) error {
	if file := Getenv("BERTH_CA_FILE"); file != "" {
		files = append(files, file)
	}
	if len(files) == 0 {
		return nil
	}
	roots, err := certs.Roots(files...)
	if err != nil {
		return fmt.Errorf("read the certificates to trust: %w", err)
	}
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
	return nil
}

// unreachable reports whether err says that no connection could be made.
func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// advise adds what to do about err, where that is known.
func (c connection) advise(err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("%w; if the gateway's certificate is from a private authority, "+
			"name its PEM file in BERTH_CA_FILE", err)
	case unreachable(err) && c.local:
		return fmt.Errorf(`nothing is running at %s: start "berth up" in another terminal, `+
			`or set BERTH_URL and BERTH_TOKEN`, c.URL())
	case unreachable(err):
		return fmt.Errorf("cannot reach %s; check the URL and that its gateway is running: %w", c.URL(), err)
	case c.token != "" && (errors.Is(err, protocol.ErrTokenExpired) || errors.Is(err, protocol.ErrTokenInvalid)):
		return fmt.Errorf("%w; put a new token in BERTH_TOKEN", err)
	case errors.Is(err, protocol.ErrSnapshotMismatch):
		return fmt.Errorf(`%w; "berth restart ID" boots a session's files without its memory, `+
			`and "berth create --snapshot NAME --rescue" a snapshot's`, err)
	case errors.Is(err, protocol.ErrSessionCrashed):
		return fmt.Errorf(`%w; "berth resume ID" brings back its newest files, `+
			`or with "--from checkpoint" its last checkpoint and the processes in it`, err)
	}
	return err
}
