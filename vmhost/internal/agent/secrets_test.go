//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func thisAccount() (guest.Account, error) {
	return guest.Account{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}, nil
}

func secretsIn(t *testing.T) (s *secrets, want func(listing string)) {
	s, err := openSecrets(t.TempDir())
	succeed(t, err)
	t.Cleanup(func() { _ = s.root.Close() })
	return s, func(listing string) {
		t.Helper()
		var found []string
		succeed(t, fs.WalkDir(s.root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			info, err := entry.Info()
			data, readErr := s.root.ReadFile(path)
			found = append(found, fmt.Sprintf("%s=%s:%o", path, data, info.Mode()))
			return errors.Join(err, readErr)
		}))
		if got := strings.Join(found, " "); got != listing {
			t.Errorf("got %q, want %q", got, listing)
		}
	}
}

func secretFile(name, data string) guest.SecretFile {
	return guest.SecretFile{Name: name, Data: []byte(data), Mode: 0o400}
}

func TestSecretFilesLastAsLongAsTheyShould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, want := secretsIn(t)
		user, _ := thisAccount()
		brief := guest.SecretFile{Name: "brief", Data: []byte("b"), Mode: 0o640, ExpiresAt: time.Now().Add(time.Hour)}
		first := []guest.SecretFile{secretFile("a", "1"), secretFile("c", "1")}
		succeed(t, s.replace(guest.Secrets{Files: first}, thisAccount))
		remove, err := s.addForProcess(7, []guest.SecretFile{secretFile("own", "7")}, user)
		succeed(t, err)
		_, err = s.addForProcess(8, []guest.SecretFile{secretFile("own", "8")}, user)
		succeed(t, err)
		want("7/own=7:400 8/own=8:400 a=1:400 c=1:400")

		wanted := guest.Secrets{Files: []guest.SecretFile{secretFile("a", "2"), brief}, Keep: []guest.Key{7}}
		succeed(t, s.replace(wanted, thisAccount))
		want("7/own=7:400 a=2:400 brief=b:640")
		remove()
		time.Sleep(time.Hour)
		synctest.Wait()
		want("a=2:400")
		succeed(t, s.replace(wanted, thisAccount))
		want("a=2:400")
	})
}

func TestSecretFileStaysInItsFolder(t *testing.T) {
	s, want := secretsIn(t)
	elsewhere := filepath.Join(t.TempDir(), "elsewhere")
	succeed(t, s.root.Symlink(elsewhere, "a"))
	for _, name := range []string{"", ".", "..", "../a", "b/a"} {
		files := []guest.SecretFile{secretFile(name, "0"), secretFile("a", "1")}
		if s.replace(guest.Secrets{Files: files}, thisAccount) == nil {
			t.Errorf("%q was taken", name)
		}
	}
	want("a=1:400")
	if exists(elsewhere) {
		t.Error("a link was followed")
	}
}

func TestNamedShellNeitherKeepsNorOverridesSecrets(t *testing.T) {
	var all shells
	for _, step := range []struct {
		secrets       map[string]string
		command, want string
	}{
		{map[string]string{"A": "hidden 1"}, `printenv A; export B='my own'; C=(x y)`, "hidden 1"},
		{
			map[string]string{"B": "hidden'2", "C": "hidden 3"},
			`echo "$A"; printenv B C; readonly B`, "hidden'2\nhidden 3",
		},
		{nil, `echo "$A"; printenv B; echo "${C[1]}"`, "my own\ny"},
	} {
		request := guest.Start{Command: step.command, Env: step.secrets}
		for name := range step.secrets {
			request.SecretEnv = append(request.SecretEnv, name)
		}
		request.OwnEnv = request.SecretEnv
		output, err := os.Create(filepath.Join(t.TempDir(), "output"))
		succeed(t, err)
		attributes := &syscall.ProcAttr{
			Env:   append(flatten(step.secrets), "PATH="+os.Getenv("PATH")),
			Files: []uintptr{output.Fd(), output.Fd(), output.Fd()},
		}
		shell, err := all.begin("user", request)
		succeed(t, err)
		keep, err := shell.attach(attributes)
		succeed(t, err)
		argv := shell.commandLine(request, "")
		pid, err := syscall.ForkExec(argv[0], argv, attributes)
		succeed(t, err)
		_, err = syscall.Wait4(pid, nil, 0, nil)
		succeed(t, errors.Join(err, output.Close()))
		keep(true)
		printed, err := os.ReadFile(output.Name())
		succeed(t, err)
		if got := strings.TrimSpace(string(printed)); got != step.want {
			t.Errorf("%s: got %q, want %q", step.command, got, step.want)
		}
		if strings.Contains(shell.shell.state.script()+strings.Join(argv, " "), "hidden") {
			t.Errorf("%s: a secret is in the state or on the command line", step.command)
		}
	}
}
