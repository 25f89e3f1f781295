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
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/keyfile"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/certs"
)

// Who the user of a local "berth up" is.
const (
	localTenant   = "default"
	localSubject  = "local"
	localTokenTTL = time.Hour
)

var LocalPrincipal = cluster.Principal{Tenant: localTenant, Owner: cluster.Owner{Subject: localSubject}, Scopes: []protocol.Scope{protocol.ScopeAdmin}}

// remote is the gateway that a client verb talks to.
type remote struct {
	*client.Client
	token string // empty when tokens are signed here
	local bool   // the address is that of the local "berth up"
	json  bool
}

// clientVerb gives cmd the flags that every client verb has, and has it call run.
func clientVerb(cmd *cobra.Command, run func(cmd *cobra.Command, r *remote, args []string) error) *cobra.Command {
	url := cmd.Flags().String("url", "", `the gateway's address (default $BERTH_URL, else the local "berth up")`)
	data := cmd.Flags().String("data", "", dataFlagUsage)
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for scripts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := findRemote(cmp.Or(TrimPasted(*url), TrimPasted(os.Getenv("BERTH_URL"))), TrimPasted(os.Getenv("BERTH_TOKEN")), *data)
		if err != nil {
			return err
		}
		r.json = *asJSON
		for i := range args {
			args[i] = TrimPasted(args[i])
		}
		return r.advise(run(cmd, r, args))
	}
	return cmd
}

// findRemote takes whichever of url and token is empty from the local "berth up".
func findRemote(url, token, dataFlag string) (*remote, error) {
	if url != "" && token != "" {
		transport := http.DefaultTransport.(*http.Transport).Clone()
		if err := trustAlso(transport); err != nil {
			return nil, err
		}
		c, err := client.New(url, token, client.WithHTTPClient(&http.Client{Transport: transport}))
		return &remote{Client: c, token: token}, err
	}
	dir, err := ChooseDataDir(dataFlag)
	if err != nil {
		return nil, err
	}
	localURL, err := readLocalURL(dir)
	switch {
	case url != "" && (err != nil || strings.TrimRight(url, "/") != localURL):
		return nil, fmt.Errorf(`set BERTH_TOKEN: the URL is not that of the "berth up" in %s, and tokens signed here go nowhere else`, dir)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf(`no "berth up" has run with the data folder %s: start one in another terminal, give its --data, or set BERTH_URL and BERTH_TOKEN`, dir)
	case err != nil:
		return nil, err
	}
	// A transport with no proxy, so that the token goes straight to that address.
	transport := &http.Transport{}
	if strings.HasPrefix(localURL, "https:") {
		if err := trustAlso(transport, LocalCertFile(dir)); err != nil {
			return nil, err
		}
	}
	options := []client.Option{client.WithHTTPClient(&http.Client{Transport: transport})}
	if token == "" {
		keys, err := keyfile.LoadAll(LocalKeyFile(dir))
		if err != nil {
			return nil, fmt.Errorf(`read the key of "berth up" (or set BERTH_TOKEN): %w`, err)
		}
		options = append(options, client.WithTokenSource(func(context.Context) (string, error) {
			operator := LocalPrincipal // whoever can read the key could sign any scope
			operator.Scopes = []protocol.Scope{protocol.ScopeAdmin, protocol.ScopeOperator}
			signed, _, err := auth.Sign(keys[0], operator, localTokenTTL)
			return signed, err
		}))
	}
	c, err := client.New(localURL, token, options...)
	if err != nil && token == "" {
		err = fmt.Errorf("%s: %w", LocalURLFile(dir), err)
	}
	return &remote{Client: c, token: token, local: true}, err
}

// trustAlso adds the certificates in the files, and in BERTH_CA_FILE, to the system's.
func trustAlso(transport *http.Transport, files ...string) error {
	if file := TrimPasted(os.Getenv("BERTH_CA_FILE")); file != "" {
		files = append(files, file)
	}
	if len(files) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, file := range files {
		if err := certs.Trust(pool, file); err != nil {
			return fmt.Errorf("read the certificates to trust: %w", err)
		}
	}
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: pool}
	return nil
}

func readLocalURL(dir string) (string, error) {
	line, err := os.ReadFile(LocalURLFile(dir))
	return strings.TrimRight(TrimPasted(string(line)), "/"), err
}

// unreachable reports whether err says that no connection could be made.
func unreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// advise adds what to do about err, where that is known.
func (r *remote) advise(err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("%w; if the gateway's certificate is from a private authority, name its PEM file in BERTH_CA_FILE", err)
	case unreachable(err) && r.local:
		return fmt.Errorf(`nothing is running at %s: start "berth up" in another terminal, or set BERTH_URL and BERTH_TOKEN`, r.URL())
	case unreachable(err):
		return fmt.Errorf("cannot reach %s; check the URL and that its gateway is running: %w", r.URL(), err)
	case r.token != "" && (errors.Is(err, protocol.ErrTokenExpired) || errors.Is(err, protocol.ErrTokenInvalid)):
		return fmt.Errorf("%w; put a new token in BERTH_TOKEN", err)
	case errors.Is(err, protocol.ErrSnapshotMismatch):
		return fmt.Errorf(`%w; "berth rescue ID" boots its disk without its memory`, err)
	case errors.Is(err, protocol.ErrSessionCrashed):
		return fmt.Errorf(`%w; "berth resume ID" restores its last stored state`, err)
	}
	return err
}
