package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// writeHeader carries a random mark by which Swap knows its own write, even
// from another writer's of the same bytes.
const writeHeader = "X-Amz-Meta-Berth-Write"

// errUncertain marks a swap whose write is not in the bucket now, but may have been for a while.
var errUncertain = errors.New("the write may or may not have happened")

// s3 writes every object as one PUT: multipart uploads cannot be conditional,
// and leave parts behind when their writer dies.
type s3 struct {
	client         minio.Core
	bucket, prefix string
	stallTimeout   time.Duration
}

func openS3(at location, transport http.RoundTripper) (*s3, error) {
	creds, err := findCredentials(at)
	if err != nil {
		return nil, err
	}
	host := "s3.amazonaws.com"
	if at.endpoint != nil {
		host = at.endpoint.Host
	}
	region := cmp.Or(at.region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	if at.google() {
		region = googleRegion
		transport = googleTransport{next: transport, creds: creds}
	}
	client, err := minio.NewCore(host, &minio.Options{
		Creds:      creds,
		Secure:     at.secure(),
		Transport:  transport,
		Region:     region,
		MaxRetries: 1, // Swap must see every attempt, so retry is ours
	})
	if err != nil {
		return nil, err
	}
	// Left alone, the client turns each of Amazon's names into its dual-stack form,
	// which the private DNS of a VPC endpoint may not serve.
	client.SetS3EnableDualstack(strings.Contains(host, ".dualstack."))
	return &s3{client: *client, bucket: at.bucket, prefix: at.prefix, stallTimeout: stallTimeout}, nil
}

func findCredentials(at location) (*credentials.Credentials, error) {
	if at.key != "" {
		return credentials.NewStaticV4(at.key, at.secret, ""), nil
	}
	if at.iam {
		return credentials.NewIAM(""), nil
	}
	creds := credentials.NewChainCredentials([]credentials.Provider{
		&credentials.EnvAWS{}, &credentials.FileAWSCredentials{},
	})
	if found, err := creds.GetWithContext(nil); err != nil || found.AccessKeyID == "" || found.SecretAccessKey == "" {
		return nil, errors.New("no credentials: put KEY:SECRET@ in the URL, set AWS_ACCESS_KEY_ID and " +
			"AWS_SECRET_ACCESS_KEY, fill in ~/.aws/credentials, or add credentials=iam to use the machine's role")
	}
	return creds, nil
}

func (s *s3) Get(ctx context.Context, key string) ([]byte, ETag, error) {
	data, info, err := s.get(ctx, key)
	return data, ETag(info.ETag), err
}

func (s *s3) get(ctx context.Context, key string) (data []byte, info minio.ObjectInfo, err error) {
	err = s.retry(ctx, func(ctx context.Context, progress func()) error {
		body, found, _, err := s.client.GetObject(ctx, s.bucket, s.prefix+key, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		info = found
		data, err = readObject(watchedReader{body, progress}, info.Size)
		return err
	})
	// SeaweedFS answers for a folder as if it were an empty object without a tag.
	if noSuchKey(err) || (err == nil && info.ETag == "" && len(data) == 0) {
		err = ErrNotFound
	}
	if err != nil {
		return nil, minio.ObjectInfo{}, err
	}
	return data, info, nil
}

// Put leaves the body unsigned: what is large is authenticated by its reader,
// and hashing it again would slow every pause.
func (s *s3) Put(ctx context.Context, key string, data []byte) error {
	return s.retry(ctx, func(ctx context.Context, progress func()) error {
		_, err := s.client.PutObject(ctx, s.bucket, s.prefix+key, watchedReader{bytes.NewReader(data), progress},
			int64(len(data)), "", "", minio.PutObjectOptions{DisableContentSha256: true})
		return err
	})
}

func (s *s3) Swap(ctx context.Context, key string, old ETag, data []byte) (ETag, error) {
	mark := rand.Text()
	sum := sha256.Sum256(data)
	options := minio.PutObjectOptions{DisableContentSha256: true, UserMetadata: map[string]string{writeHeader: mark}}
	switch old {
	case "":
		options.SetMatchETagExcept("*")
	case "*": // no object has this tag, but S3 would match it with any
		return "", ErrConflict
	default:
		options.SetMatchETag(string(old))
	}
	var tag ETag
	var ambiguous error // the failure of an attempt that may have been applied
	err := s.retry(ctx, func(ctx context.Context, progress func()) error {
		info, err := s.client.PutObject(ctx, s.bucket, s.prefix+key, watchedReader{bytes.NewReader(data), progress},
			int64(len(data)), "", hex.EncodeToString(sum[:]), options)
		if code := status(err); err != nil && (code < 400 || code >= 500) {
			ambiguous = err
		}
		tag = ETag(info.ETag)
		return err
	})
	switch {
	case status(err) != http.StatusPreconditionFailed && !noSuchKey(err):
		return tag, err
	case ambiguous == nil:
		return "", ErrConflict
	}
	_, info, err := s.get(ctx, key)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return "", fmt.Errorf("find out whether the write happened: %w", err)
	}
	if info.Metadata.Get(writeHeader) == mark {
		return ETag(info.ETag), nil
	}
	// Not ErrConflict: the write may have been applied and then replaced.
	return "", fmt.Errorf("%w: %w", errUncertain, ambiguous)
}

func (s *s3) Delete(ctx context.Context, key string) error {
	err := s.retry(ctx, func(ctx context.Context, _ func()) error {
		return s.client.RemoveObject(ctx, s.bucket, s.prefix+key, minio.RemoveObjectOptions{})
	})
	if noSuchKey(err) {
		return nil
	}
	return err
}

// status returns the HTTP status behind err, or 0 if the server did not answer.
func status(err error) int {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer.StatusCode
}

// noSuchKey believes only S3's own error document. A missing bucket, or a bare
// 404 from a proxy, says nothing about the object.
func noSuchKey(err error) bool {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer.Code == minio.NoSuchKey && answer.XMLName.Local != ""
}
