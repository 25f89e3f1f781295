package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
)

func volumeCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a volume, empty or from a folder or a tar, and print its name",
		Example: `  berth volume create cache --size 4G
  berth volume create dataset --from ./data --shared
  git archive HEAD | berth volume create source --from -`,
		Args: cobra.ExactArgs(1),
	}
	var request protocol.VolumeRequest
	size := cmd.Flags().String("size", "1G", "its `SIZE` for good: a number of MiB, or one that ends in M or G")
	from := cmd.Flags().String("from", "", "a folder to copy, or a tar to unpack, gzipped or not; `PATH` - is standard input")
	cmd.Flags().BoolVar(&request.Shared, "shared", false, "let every user of the tenant mount it read-only")

	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if cmd.Flags().Changed("from") && *from == "" {
			return errors.New("--from needs a path")
		}
		request.Name = TrimPasted(args[0])
		request.SizeMiB, err = parseVolumeSize(*size)
		return cmp.Or(err, request.Validate())
	}
	return clientVerb(cmd, func(cmd *cobra.Command, r *remote, _ []string) error {
		made, err := createVolume(cmd.Context(), r, request, *from, cmd.InOrStdin())
		if err != nil {
			return err
		}
		if r.json {
			return PrintJSON(cmd.OutOrStdout(), made)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), Printable(made.Name))
		return err
	})
}

var volumeSizePattern = regexp.MustCompile(`^([1-9]\d{0,5}) ?(?:([MG])(?:I?B)?)?$`)

// parseVolumeSize returns MiB.
func parseVolumeSize(text string) (int, error) {
	match := volumeSizePattern.FindStringSubmatch(strings.ToUpper(TrimPasted(text)))
	if match == nil {
		return 0, fmt.Errorf("--size takes a whole number of MiB or GiB, such as 512M or 10G, not %.40q", text)
	}
	mib, _ := strconv.Atoi(match[1]) // the pattern admits only numbers
	if match[2] == "G" {
		mib <<= 10
	}
	return mib, nil
}

func createVolume(ctx context.Context, r *remote, request protocol.VolumeRequest, from string, stdin io.Reader) (*protocol.Volume, error) {
	switch from {
	case "":
		return r.CreateVolume(ctx, request)
	case "-":
		return r.CreateVolumeFromArchive(ctx, request, stdin)
	}
	if info, err := os.Stat(from); err != nil || !info.IsDir() {
		file, err := os.Open(from)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return r.CreateVolumeFromArchive(ctx, request, file)
	}
	root, err := os.OpenRoot(from)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	tar, fill := io.Pipe()
	var packing sync.WaitGroup
	defer packing.Wait()
	defer tar.Close()
	packing.Go(func() {
		buffered := bufio.NewWriterSize(fill, protocol.MaxDataBytes)
		fill.CloseWithError(cmp.Or(archive.Pack(root, buffered), buffered.Flush()))
	})
	return r.CreateVolumeFromArchive(ctx, request, tar)
}
