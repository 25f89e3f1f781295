// Command firecracker downloads the pinned release of Firecracker and its jailer into a folder.
// Set-up runs it, rather than curl, because a new system may have nothing but Go.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
)

// The pin. The driver refuses releases before v1.16.1.
const (
	version       = "v1.16.1"
	archiveSHA256 = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6"
	archiveURL    = "https://github.com/firecracker-microvm/firecracker/releases/download/" +
		version + "/firecracker-" + version + "-x86_64.tgz"
)

func main() {
	ifUseful := flag.Bool("if-useful", false,
		"download only where KVM works and Firecracker is missing, and never fail")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: go run ./deploy/firecracker [-if-useful] FOLDER")
		os.Exit(2)
	}
	s := setup{
		release: release{url: archiveURL, sha256: archiveSHA256},
		kvm:     kvm{device: "/dev/kvm", cpuInfo: "/proc/cpuinfo"},
		folder:  flag.Arg(0),
		log:     os.Stderr,
	}
	if *ifUseful {
		s.installIfUseful(context.Background())
		return
	}
	if err := s.install(context.Background()); err != nil {
		s.say("cannot install Firecracker: %v", err)
		os.Exit(1)
	}
}

type setup struct {
	release release
	kvm     kvm
	folder  string
	log     io.Writer
}

func (s setup) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.log, "setup: "+format+"\n", args...)
}

// installIfUseful is silent where there is nothing to gain. After a failure, berth up chooses QEMU.
func (s setup) installIfUseful(ctx context.Context) {
	if !s.kvm.works() || settingsExcludeIt() || installed(s.folder) {
		return
	}
	if err := s.install(ctx); err != nil {
		s.say("cannot install Firecracker: %v", err)
		s.say("machines will run on QEMU. `make firecracker` tries again.")
	}
}

func (s setup) install(ctx context.Context) error {
	s.say("downloading Firecracker %s into %s", version, s.folder)
	archive, err := s.release.download(ctx)
	if err != nil {
		return err
	}
	return unpack(archive, s.folder)
}
