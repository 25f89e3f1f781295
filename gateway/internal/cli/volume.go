package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/protocol"
)

func volumeCommand() *cobra.Command {
	cmd := NewCommand("volume", cobra.NoArgs, "Make, list and delete disks that outlive sessions")
	cmd.Long = `A volume is a disk that outlives sessions. Many sessions can mount one read-only,
or one session writable.`
	cmd.Example = `  berth volume create dataset --from ./data
  berth create --volume dataset:/data:ro`
	cmd.RunE = showHelp
	ls := NewCommand("ls", cobra.NoArgs, "List volumes")
	ls.Example = `  berth volume ls
  berth volume ls --json | jq -r '.[] | select(.held_by) | .name'`
	rm := NewCommand("rm NAME...", cobra.MinimumNArgs(1), "Delete volumes for good")
	rm.Long = "Delete volumes for good. Sessions that have one mounted read-only keep what they see."
	rm.Example = "  berth volume rm dataset cache"
	cmd.AddCommand(volumeCreateCommand(), clientVerb(ls, listVolumes), clientVerb(rm, deleteVolumes))
	return cmd
}

func listVolumes(ctx context.Context, c *call) error {
	volumes, err := c.Volumes(ctx)
	if err != nil {
		return err
	}
	return printList(c, volumes, "NAME,SIZE,OWNER,SHARED,HELD BY,CHANGED", func(v protocol.Volume) []string {
		shared := "no"
		if v.Shared {
			shared = "yes"
		}
		return []string{v.Name, strconv.Itoa(v.SizeMiB) + " MiB", v.Subject, shared, v.HeldBy, ago(v.UpdatedAt)}
	})
}

func deleteVolumes(ctx context.Context, c *call) error {
	c.name = "volume rm"
	return c.each(ctx, c.args, func(name string) (any, string, error) {
		return map[string]string{"name": name}, "deleted", c.DeleteVolume(ctx, name)
	})
}

func volumeCreateCommand() *cobra.Command {
	cmd := NewCommand("create NAME", cobra.ExactArgs(1),
		"Make a volume, empty or from a folder or a tar, and print its name")
	cmd.Example = `  berth volume create cache --size 4G
  berth volume create dataset --from ./data --shared
  git archive HEAD | berth volume create source --from -`
	var request protocol.VolumeRequest
	flags := cmd.Flags()
	size := flags.String("size", "1G", "its `SIZE` for good: a number of MiB, or one that ends in M or G")
	from := flags.String("from", "", "a folder to copy, or a tar to unpack, gzipped or not; `PATH` - is standard input")
	flags.BoolVar(&request.Shared, "shared", false, "let every user of the tenant mount it read-only")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if flags.Changed("from") && *from == "" {
			return errors.New("--from needs a path")
		}
		request.Name = Trim(args[0])
		request.SizeMiB, err = parseVolumeSize(*size)
		if err != nil {
			return err
		}
		return request.Validate()
	}
	return clientVerb(cmd, func(ctx context.Context, c *call) (err error) {
		var made *protocol.Volume
		switch *from {
		case "":
			made, err = c.CreateVolume(ctx, request)
		case "-":
			made, err = c.CreateVolumeFromArchive(ctx, request, c.stdin)
		default:
			made, err = c.CreateVolumeFromPath(ctx, request, *from)
		}
		if err != nil {
			return err
		}
		return c.print(made, made.Name)
	})
}

var volumeSizePattern = regexp.MustCompile(`^([1-9]\d{0,5}) ?(?:([MG])(?:I?B)?)?$`)

// parseVolumeSize returns MiB.
func parseVolumeSize(text string) (int, error) {
	match := volumeSizePattern.FindStringSubmatch(strings.ToUpper(Trim(text)))
	if match == nil {
		return 0, fmt.Errorf("--size takes a whole number of MiB or GiB, such as 512M or 10G, not %.40q", text)
	}
	mib, _ := strconv.Atoi(match[1]) // the pattern admits only numbers
	if match[2] == "G" {
		mib <<= 10
	}
	return mib, nil
}
