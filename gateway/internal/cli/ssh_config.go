package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/berth-sh/berth/gateway/internal/sshserver"
)

// sshConfig takes a ProxyCommand. Its pattern leaves out names that would end the quotes around %h.
const sshConfig = `Host *` + sshSuffix + ` "!*'*"
  ProxyCommand %s
  User ` + sshserver.DefaultUser + `
  # SSH ends on this computer, so there is no host key to check.
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
  ForwardAgent no
  ForwardX11 no
`

func sshConfigCommand() *cobra.Command {
	cmd := NewCommand("ssh-config", cobra.NoArgs, `Print the settings that make "ssh ID.berth" work`)
	cmd.Long = `Print a block for ~/.ssh/config that makes every session a host, ID.berth, for ssh,
scp, sftp, rsync, git and editors. There is no key to manage, and no port to open.

The block names this program, and the --url and the data folder that it was given. It never
has a token: for another computer's gateway, ssh needs BERTH_URL and BERTH_TOKEN.`
	cmd.Example = `  berth ssh-config >> ~/.ssh/config
  ssh ID.berth
  rsync -a ID.berth:out/ out/`
	url := cmd.Flags().String("url", "", `the gateway's address (default $BERTH_URL when ssh runs, else "berth up")`)
	data := cmd.Flags().String("data", "", dataFlagUsage)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		words, err := proxyWords(Trim(*url), cmp.Or(*data, Getenv("BERTH_DATA")))
		if err != nil {
			return err
		}
		proxy, err := proxyCommand(words, runtime.GOOS)
		if err != nil {
			return err
		}
		// The first line ends that of a file which lacks its last newline.
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "\n"+sshConfig, proxy)
		return err
	}
	return cmd
}

// proxyWords returns this program and its arguments, as they work from any folder.
func proxyWords(url, data string) ([]string, error) {
	// The name that the user ran outlasts an upgrade that moves what it links to.
	program, err := exec.LookPath(os.Args[0])
	if err != nil {
		program, err = os.Executable()
	}
	if err != nil {
		return nil, err
	}
	program, err = filepath.Abs(program)
	if err != nil {
		return nil, err
	}
	words := []string{program, "ssh", "--stdio"}
	if url != "" {
		words = append(words, "--url", url)
	}
	if data == "" {
		return words, nil
	}
	data, err = filepath.Abs(data)
	return append(words, "--data", data), err
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

// proxyCommand quotes words for ssh, which expands %, and for what then splits the line: the user's shell,
// or on Windows the program itself.
func proxyCommand(words []string, system string) (string, error) {
	// Outside the quotes, ssh and every shell agree on what a backslash means.
	escape := strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`)
	var line []string
	for _, word := range words {
		switch {
		case strings.ContainsFunc(word, unicode.IsControl), system == "windows" && strings.Contains(word, `"`):
			return "", fmt.Errorf("ssh's settings cannot hold %q", word)
		case plainWord.MatchString(word):
		case system == "windows":
			word = `"` + strings.ReplaceAll(word, `\`, "/") + `"`
		default:
			word = `'` + escape.Replace(word) + `'`
		}
		line = append(line, strings.ReplaceAll(word, "%", "%%"))
	}
	host := `'%h'`
	if system == "windows" {
		host = `"%h"`
	}
	return strings.Join(append(line, host), " "), nil
}
