package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/redis/go-redis/v9"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

func readDeployFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return string(content)
}

// deployValue returns the first group of a pattern that the file must match.
func deployValue(t *testing.T, path, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(readDeployFile(t, path))
	if match == nil {
		t.Fatalf("%s has no %s", path, pattern)
	}
	return match[1]
}

type composeService struct {
	Command, Volumes []string
	Environment      map[string]string
	Healthcheck      struct{ Test []string }
}

// composition runs the services of docker-compose.yml as processes, with folders for volumes and loopback for networks.
type composition struct {
	Services map[string]composeService
	volumes  map[string]string
	bucket   string
}

// newComposition runs the service keys, and gives a cluster's Redis the password that it makes.
func newComposition(t *testing.T) *composition {
	stores := newCluster(t)
	c := &composition{volumes: map[string]string{}, bucket: stores.Bucket}
	// This library takes a key that overrides a merged one for a duplicate.
	Must(t,
		yaml.UnmarshalWithOptions([]byte(readDeployFile(t, "../docker-compose.yml")), c, yaml.AllowDuplicateMapKey()))

	root := t.TempDir()
	for _, mount := range c.Services["keys"].Volumes {
		if name, target, _ := strings.Cut(mount, ":"); !strings.HasPrefix(name, ".") {
			c.volumes[name] = filepath.Join(root, target)
			Must(t, os.MkdirAll(c.volumes[name], 0o700))
		}
	}
	// The bucket opens only if the script leaves this key alone.
	copySeedKey(t, c.source(t, "vmhost-1", "/var/lib/berth/keys"))
	output, err := exec.Command("sh", c.source(t, "keys", "/keys.sh"), root+c.Services["keys"].Command[0]).
		CombinedOutput()
	if err != nil {
		t.Fatalf("keys.sh: %v: %s", err, output)
	}

	address := strings.TrimPrefix(stores.Redis.URL, "redis://")
	server := redis.NewClient(&redis.Options{Addr: address, Protocol: 2})
	defer server.Close()
	password := deployValue(t, filepath.Join(c.source(t, "redis", "/keys"), "redis.conf"),
		`requirepass ([0-9a-f]{64})\n`)
	Must(t, server.ConfigSet(Bounded(t), "requirepass", password).Err())
	for _, service := range []string{"gateway", "vmhost-1"} {
		path := filepath.Join(c.source(t, service, "/var/lib/berth/keys"), "environment")
		Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(readDeployFile(t, path), "redis:6379", address)), 0o600))
	}
	return c
}

// source returns the file or folder that a service has mounted at target.
func (c *composition) source(t *testing.T, service, target string) string {
	t.Helper()
	for _, mount := range c.Services[service].Volumes {
		switch parts := strings.Split(mount, ":"); {
		case parts[1] != target:
		case strings.HasPrefix(parts[0], "."):
			return filepath.Join("..", parts[0])
		default:
			return c.volumes[parts[0]]
		}
	}
	t.Fatalf("%s mounts nothing at %s", service, target)
	return ""
}

// reserveAddress returns an address for a server to listen on. Until the test ends, a socket
// that is bound there and does not listen keeps the kernel from giving the port to anyone else.
func reserveAddress(t *testing.T) string {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	Must(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	Must(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	Must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(fd)
	Must(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

// container is a service that has been started.
type container struct {
	*Daemon
	address, data string
}

// up starts a service through the image's entry point, and waits until its health check passes.
// The setting listen names its address.
func (c *composition) up(t *testing.T, name, listen string) container {
	t.Helper()
	service := c.Services[name]
	config := c.source(t, name, service.Environment["BERTH_CONFIG"])
	port := deployValue(t, config, `(?m)^`+listen+`: 0\.0\.0\.0:(\d+)$`)
	started := container{address: reserveAddress(t), data: t.TempDir()}
	Must(t, os.Symlink(c.source(t, name, "/var/lib/berth/keys"), filepath.Join(started.data, "keys")))
	readdress := strings.NewReplacer(name+":"+port, started.address, "127.0.0.1:"+port, started.address).Replace

	cache, err := os.UserCacheDir()
	Must(t, err)
	cmd := Berth(t, service.Command...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(pair string) bool { return strings.HasPrefix(pair, "BERTH_") })
	for key, value := range service.Environment {
		cmd.Env = append(cmd.Env, key+"="+readdress(value))
	}
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(cmd.Path)+":"+os.Getenv("PATH"),
		"BERTH_CONFIG="+config, "BERTH_DATA="+started.data, "BERTH_CACHE="+filepath.Join(cache, "berth"),
		"BERTH_BUCKET="+c.bucket, "BERTH_"+strings.ToUpper(listen)+"="+started.address)
	cmd.Path = "../deploy/entrypoint.sh"
	d := launchCommand(t, cmd)
	d.ShowLogOnFailure(t)
	t.Cleanup(d.Kill)
	started.Daemon = d

	d.Await(t, `vmhost ready|gateway listening`)
	check := service.Healthcheck.Test[1:]
	for i := range check {
		check[i] = readdress(check[i])
	}
	if !strings.Contains(strings.Join(check, " "), started.address) {
		t.Fatalf("the health check of %s, %q, is not for port %s", name, check, port)
	}
	program := servers.Require(t, check[0])
	Eventually(t, name+" is healthy", func() bool {
		return exec.CommandContext(Bounded(t), program, check[1:]...).Run() == nil
	})
	return started
}

func TestComposeFileRunsASessionAcrossItsHosts(t *testing.T) {
	c := newComposition(t)
	UseDriver(t, DefaultDriver)
	first := c.up(t, "vmhost-1", "vmhost_listen")
	gateway := c.up(t, "gateway", "listen")
	if _, err := os.Stat(filepath.Join(gateway.data, "keys/master.key")); err == nil {
		t.Error("the gateway has the master key")
	}
	s := NewSite(t, "http://"+gateway.address, gateway.data)
	b := s.NewBox(t, protocol.CreateRequest{})
	b.Want(t, "echo disk > note; echo memory > /dev/shm/note; whoami", "user")
	if host := s.Session(t, b.ID).Host; host != "vmhost-1" {
		t.Fatalf("the session runs on %q", host)
	}
	if paused := s.Pause(t, b.ID); paused.Accelerator == "emulated" {
		t.Errorf("the session ran on %s, emulated", paused.Driver)
	}

	c.up(t, "vmhost-2", "vmhost_listen")
	first.Interrupt(t)
	b.Want(t, "cat note /dev/shm/note", "disk\nmemory")
	if host := s.Session(t, b.ID).Host; host != "vmhost-2" {
		t.Fatalf("the session woke on %q", host)
	}
	s.CLI(t, "rm", b.ID)
}

// Every verb checks the whole file, so a gateway can vouch for a vmhost's.
func TestDeployedSettingsLoad(t *testing.T) {
	directory := servers.Redis(t)
	for _, file := range []string{"systemd/gateway.yaml", "systemd/vmhost.yaml", "kubernetes/base/berth.yaml"} {
		t.Run(file, func(t *testing.T) {
			start(t, "gateway", "--config", "../deploy/"+file, "--data", t.TempDir(), "--redis", directory.URL,
				"--listen", "127.0.0.1:0", "BERTH_METRICS_LISTEN=127.0.0.1:0").Await(t, `"gateway listening"`)
		})
	}
}

func TestDeploymentsOutwaitADrain(t *testing.T) {
	for _, each := range []struct{ settings, manifest, grace, unit string }{
		{"compose/berth.yaml", "../docker-compose.yml", `(?s)x-vmhost:.*?stop_grace_period: (\S+)`, ""},
		{"systemd/vmhost.yaml", "systemd/berth-vmhost.service", `TimeoutStopSec=(\S+)`, ""},
		{"kubernetes/base/berth.yaml", "kubernetes/base/vmhost.yaml", `terminationGracePeriodSeconds: (\d+)`, "s"},
	} {
		drain, err := time.ParseDuration(deployValue(t, "../deploy/"+each.settings, `(?m)^drain_timeout: (\S+)`))
		Must(t, err)
		grace, err := time.ParseDuration(deployValue(t, "../deploy/"+each.manifest, each.grace) + each.unit)
		Must(t, err)
		if grace < drain+10*time.Second {
			t.Errorf("%s kills a vmhost after %s, and its drain may take %s", each.manifest, grace, drain)
		}
	}
}
