//go:build linux

// Command prebuild builds the default template into the cache, as berth would at its first start. It needs neither
// the page nor gVisor's programs, so it can run while those are built.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "prebuild:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cache := cmp.Or(os.Getenv("BERTH_CACHE"), template.DefaultCache())
	if cache == "" {
		return errors.New("this user has no cache folder: set BERTH_CACHE")
	}
	_, err := template.LocalRoot(ctx, gvisor.Roots{}, cache, slog.Default())
	return err
}
