package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	s3Bucket = "berth"
	s3Region = "us-east-1"
)

// S3 starts a SeaweedFS that stops with the test, and returns a URL for bucket.Open.
func S3(t testing.TB) string {
	t.Helper()
	server := new(S3Server)
	t.Cleanup(server.Stop)
	return server.URL(t)
}

// S3Server is one SeaweedFS for many tests. The zero value is ready, and starts
// the server when a test first asks for it:
//
//	var s3 servers.S3Server
//
//	func TestMain(m *testing.M) {
//		defer s3.Stop()
//		m.Run()
//	}
type S3Server struct {
	once sync.Once // sets everything below

	err                       error
	dir, address, key, secret string
	log                       *logTail
	child                     *child
	client                    *minio.Client
}

// URL returns a URL for bucket.Open, with a prefix that nobody else has.
func (s *S3Server) URL(t testing.TB) string {
	t.Helper()
	return s.urlOf(t, rand.Text())
}

// URLOfCopy is URL for a bucket that starts with the objects of a folder bucket.
func (s *S3Server) URLOfCopy(t testing.TB, folder string) string {
	t.Helper()
	prefix := rand.Text()
	url := s.urlOf(t, prefix)
	err := fs.WalkDir(os.DirFS(folder), ".", func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(key, ".") {
			return err
		}
		_, err = s.client.FPutObject(t.Context(), s3Bucket, prefix+"/"+key, filepath.Join(folder, key),
			minio.PutObjectOptions{DisableContentSha256: true, DisableMultipart: true})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return url
}

func (s *S3Server) urlOf(t testing.TB, prefix string) string {
	t.Helper()
	program := Require(t, "weed")
	s.once.Do(func() {
		s.key, s.secret, s.log = rand.Text(), rand.Text(), new(logTail)
		s.err = onFreePorts(8, func(ports []string) error { return s.start(program, ports) })
	})
	s.log.showOnFailure(t, "weed")
	if s.err != nil {
		t.Fatal(s.err)
	}
	return fmt.Sprintf("s3://%s:%s@%s/%s?endpoint=http://%s&region=%s",
		s.key, s.secret, s3Bucket, prefix, s.address, s3Region)
}

// Stop kills the server, if it was started, and deletes what it stored.
func (s *S3Server) Stop() {
	if s.child != nil {
		s.child.kill()
	}
	_ = os.RemoveAll(s.dir)
}

func (s *S3Server) start(program string, ports []string) (err error) {
	s.Stop()
	// Not t.TempDir: the folder may outlive a test, and socket paths must be short.
	if s.dir, err = os.MkdirTemp("", "berth-s3-"); err != nil {
		return err
	}
	s.address, s.log = net.JoinHostPort(loopback, ports[0]), new(logTail)
	cmd := exec.Command(program, "-logtostderr=true", "server", "-dir="+s.dir,
		"-ip="+loopback, "-ip.bind="+loopback, "-master.telemetry=false", "-master.peers=none",
		"-s3", "-s3.port="+ports[0], "-s3.port.grpc="+ports[1], "-s3.port.iceberg=0",
		"-master.port="+ports[2], "-master.port.grpc="+ports[3],
		"-volume.port="+ports[4], "-volume.port.grpc="+ports[5],
		"-filer.port="+ports[6], "-filer.port.grpc="+ports[7],
		"-s3.localSocket="+filepath.Join(s.dir, "s3.sock"),
		"-filer.localSocket="+filepath.Join(s.dir, "filer.sock"),
		"-master.volumeSizeLimitMB=256", "-volume.max=42", "-volume.minFreeSpace=100MiB")
	// None of the user's settings, proxies or keys reach the server.
	cmd.Dir = s.dir
	cmd.Env = []string{
		"HOME=" + s.dir, "TMPDIR=" + s.dir, "AWS_ACCESS_KEY_ID=" + s.key, "AWS_SECRET_ACCESS_KEY=" + s.secret,
	}
	s.client, err = minio.New(s.address, &minio.Options{
		Creds:      credentials.NewStaticV4(s.key, s.secret, ""),
		Region:     s3Region,
		Transport:  &http.Transport{DisableKeepAlives: true},
		MaxRetries: 1,
	})
	if err != nil {
		return err
	}
	s.child, err = startChild(cmd, s.log, func() bool {
		return s.log.contains("Start Seaweed S3 API Server") && stores(s.client)
	})
	return err
}

// stores makes the bucket and reports whether it takes objects. It writes
// twice: a new SeaweedFS takes one object, then holds all others until it has
// been up for 15 seconds.
func stores(client *minio.Client) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	// The writes below tell whether this call, or an earlier one, worked.
	_ = client.MakeBucket(ctx, s3Bucket, minio.MakeBucketOptions{})
	for _, key := range []string{"first", "second"} {
		_, err := client.PutObject(ctx, s3Bucket, key, strings.NewReader(key), int64(len(key)),
			minio.PutObjectOptions{DisableContentSha256: true})
		if err != nil {
			return false
		}
	}
	return true
}
