package fast

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pkg/sftp"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func dialSFTP(t *testing.T, b Box) *sftp.Client {
	t.Helper()
	remote, err := sftp.NewClient(dialSSH(t, b))
	Must(t, err)
	return remote
}

func TestSSHCopiesFiles(t *testing.T) {
	t.Parallel()
	b, s := newSSH(t, newUp(t).Site, protocol.CreateRequest{
		Secrets: map[string]protocol.Secret{"KEY": {Value: "k3y-4f1c"}},
	})
	const describe = `describe() { (cd $1; find . -printf '%p %m %Ts\n' | sort); };`
	quiet := s.Want(t, describe+`
		mkdir -p tree/deep/'a b' && head -c 5000000 /dev/urandom > tree/big && : > tree/empty
		echo k3y-4f1c > tree/deep/-env && chmod 750 tree/deep && chmod 400 tree/deep/-env
		find tree -exec touch -d 2020-02-03T04:05:06Z {} + && describe tree > before
		scp -rp tree $HOST: && scp -rp $HOST:tree back && diff -r tree back && describe back | diff before -
		scp -O -r $HOST:tree/deep old && diff -r tree/deep old
		echo short > small && scp small $HOST:tree/big && ssh $HOST cat tree/big`, "short")
	if got := quiet.Stderr.String(); got != "" {
		t.Errorf("scp said %q", got)
	}

	s.Want(t, `head -c 100000 tree/big > start; cp start partial; chmod 755 small
		sftp -b - $HOST > /dev/null <<-END
			mkdir in
			cd in
			put start resumed
			reput tree/big resumed
			reget resumed partial
			put small
			rename small moved
			ln -s moved link
			get link through
			chmod 640 resumed
			put small gone
			rm gone
			mkdir folder
			rmdir folder
		END
		cmp tree/big partial; cat through`, "short")
	b.Want(t, "stat -c '%N %a' in/*", "'in/link' -> 'moved' 777\n'in/moved' 755\n'in/resumed' 640")
	s.Want(t, `for bad in 'mkdir in' 'mkdir no/such' 'rm in' 'rmdir in/moved' 'get missing' 'put small no/such' \
			'rename -l in/moved in/resumed' 'ln in/moved hard'; do echo "-$bad"; done |
		sftp -b - $HOST 2>&1 | grep -vc '^sftp>\|^berth: \|^Uploading\|^Fetching'`, "8")
	b.Want(t, "echo * in/*", "in tree in/link in/moved in/resumed")

	// Editors and sshfs write in the middle of a file, and rename one that is still open.
	remote := dialSFTP(t, b)
	file, err := remote.OpenFile("in/moved", os.O_RDWR)
	Must(t, err)
	Must(t, Failure(file.WriteAt([]byte("i"), 2)))
	Must(t, Failure(file.WriteAt([]byte("!"), 8)))
	Must(t, remote.Rename("in/moved", "edited"))
	seen, err := io.ReadAll(file)
	Must(t, err)
	Must(t, file.Close())
	if want := "shirt\n\x00\x00!"; string(seen) != want || b.Get(t, "edited") != want {
		t.Errorf("the handle read %q, and the file has %q", seen, b.Get(t, "edited"))
	}
	Must(t, remote.Truncate("edited", 2))
	b.Want(t, "cat edited", "sh")

	s.Want(t, `rsync -a tree/ $HOST:synced/ && rsync -a $HOST:synced/ again/ && diff -r tree again
		ssh $HOST git init -q --bare -b main repo.git
		git init -q -b main tree && cd tree && git add deep
		git -c user.name=A -c user.email=a@example.com commit -qm first && git push -q $HOST:repo.git main
		git clone -q ssh://$HOST/workspace/repo.git ../clone && cat ../clone/deep/-env`, "k3y-4f1c")
	awaitNoCommands(t, b)
}

func TestSFTPOnFilesThatChange(t *testing.T) {
	t.Parallel()
	b, s := newSSH(t, newUp(t).Site, protocol.CreateRequest{})
	remote := dialSFTP(t, b)
	open := func(name string, flags int) *sftp.File {
		file, err := remote.OpenFile(name, flags)
		Must(t, err)
		return file
	}
	wantChanged := func(what string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "was changed") {
			t.Errorf("%s: got %v", what, err)
		}
	}

	// A download is of one version.
	const size = 4<<20 + 10
	for change, whole := range map[string]bool{
		"echo more >> f": true, "touch f": true,
		"tr '\\0' b < f > g; mv g f": false, "echo b | cat - f > g; mv g f": false, ": > f": false,
	} {
		b.Want(t, fmt.Sprintf("head -c %d /dev/zero > f", size), "")
		file := open("f", os.O_RDONLY)
		b.Want(t, change, "")
		n, err := io.Copy(io.Discard, file)
		if !whole {
			wantChanged(change, err)
		} else if err != nil || n < size || file.Close() != nil {
			t.Errorf("%s: read %d bytes, %v", change, n, err)
		}
	}

	// A part of a file undoes nothing that the guest has written.
	for _, flags := range []int{os.O_WRONLY, os.O_WRONLY | os.O_APPEND} {
		for change, want := range map[string]string{"echo guest >> f": "one\nguest", "echo > f": ""} {
			b.Want(t, "echo one > f", "")
			file := open("f", flags)
			Must(t, Failure(file.Write([]byte("x"))))
			b.Want(t, change, "")
			wantChanged(change, file.Close())
			b.Want(t, "cat f", want)
		}
	}
	b.Want(t, "echo one > f", "")
	file := open("f", os.O_WRONLY|os.O_APPEND)
	Must(t, Failure(file.WriteAt([]byte("three"), 4)))
	Must(t, Failure(file.WriteAt([]byte("two\n"), 0)))
	b.Pause(t, b.ID)
	Must(t, file.Close())
	b.Want(t, "cat f", "one\ntwo\nthree")

	// A handle follows its file.
	writing, reading := open("f", os.O_WRONLY), open("f", os.O_RDONLY)
	Must(t, remote.Rename("f", "moved"))
	b.Want(t, "echo precious > f", "")
	Must(t, writing.Truncate(2))
	Must(t, writing.Close())
	Must(t, reading.Chmod(0o600))
	if info, err := reading.Stat(); err != nil || info.Size() != 2 {
		t.Errorf("the handle has %v, %v", info, err)
	}
	b.Want(t, "stat -c '%s %a' f moved", "9 644\n2 600")

	// An overwrite that is dropped can be resumed, whether it truncates first or, like scp, last.
	b.Want(t, "echo OLD | tee first > last", "")
	Must(t, Failure(open("first", os.O_WRONLY|os.O_TRUNC).Write([]byte("n"))))
	Must(t, Failure(open("last", os.O_WRONLY).Write([]byte("new and"))))
	Must(t, remote.Close())
	s.Want(t, `echo new and whole > new; printf 'reput new %s\n' first last | sftp -b - $HOST > /dev/null`, "")
	b.Want(t, "cat first last", "new and whole\nnew and whole")
}

func TestSCPOnPathsThatAreNotWhatTheySeem(t *testing.T) {
	t.Parallel()
	b, s := newSSH(t, newUp(t).Site, protocol.CreateRequest{})
	s.Want(t, `scp $HOST:/proc/sys/kernel/ostype . && cat ostype`, "Linux")
	s.Want(t, `scp ostype "$HOST:~/copy"`, "") // scp takes the tilde off
	b.Want(t, "ls -A", "copy")
}

func TestSFTPKeepsToTheFilePolicy(t *testing.T) {
	t.Parallel()
	b, s := newSSH(t, newUp(t).Site, protocol.CreateRequest{
		Files:  protocol.FilePolicy{Writable: []string{"/workspace/in"}, Exportable: []string{"/workspace/out"}},
		Limits: protocol.Limits{FileMiB: 1},
	})
	b.Want(t, "mkdir in out; echo public > out/file; echo private > private; ln -s ../private out/link", "")
	refused := s.Want(t, `echo mine > mine; head -c 2000000 /dev/zero > big
		scp -p mine $HOST:in/ && scp $HOST:out/file . && cat file
		scp mine $HOST:private || echo no upload
		scp $HOST:out/link . || echo no download
		scp big $HOST:in/big || echo too large
		echo 'chmod 600 out/file' | sftp -b - $HOST > /dev/null || echo no chmod`,
		"public\nno upload\nno download\ntoo large\nno chmod")
	wantWords(t, &refused.Stderr, "files.writable", "files.exportable", "limits.file_mib")
	b.Want(t, "cat in/mine private; stat -c %a out/file", "mine\nprivate\n644")

	remote := dialSFTP(t, b)
	raised := protocol.UpdateRequest{Limits: protocol.Limits{FileMiB: 2}}
	Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID, raised)))
	Must(t, remote.Truncate("in/big", 2<<20))

	var trail []string
	Eventually(t, "the audit trail has the transfers", func() bool {
		trail = nil
		for event, err := range b.Client.AuditTrail(Bounded(t), b.ID, client.AuditOptions{}) {
			Must(t, err)
			trail = append(trail, event.Op+" "+event.Path+" "+event.Result)
		}
		return slices.Contains(trail, "read /workspace/out/file allowed") &&
			slices.Contains(trail, "write /workspace/private refused")
	})
}
