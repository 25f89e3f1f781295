package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const s3Form = "s3://[KEY:SECRET@]bucket[/prefix][?endpoint=http://host:port&region=r]"

// Open returns the bucket at a URL. A path or a file:// URL is a folder, made
// if it is missing. S3 is
//
//	s3://[KEY:SECRET@]bucket[/prefix][?endpoint=http://host:port&region=r]
//
// with credentials from the URL, else from the AWS_* variables, else from the
// shared credentials file. Only credentials=iam in the query makes it ask for
// the machine's role. Open sends nothing to S3: Check does.
func Open(ctx context.Context, url string) (Bucket, error) {
	at, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("invalid bucket URL: %w", err)
	}
	store, err := at.open(ctx)
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", at, err)
	}
	return checked(store), nil
}

// Redact returns a bucket URL without its credentials. It shows nothing of an
// invalid URL, where a secret could be anywhere.
func Redact(url string) string {
	at, err := parseURL(url)
	if err != nil {
		return "(invalid bucket URL)"
	}
	return at.String()
}

// FolderOf returns the folder that a bucket URL names, if it names one.
func FolderOf(url string) (folder string, ok bool) {
	at, err := parseURL(url)
	return at.folder, err == nil && at.folder != ""
}

// location is a parsed URL: a folder, or else a place in S3.
type location struct {
	folder string

	bucket, prefix string
	endpoint       *url.URL // nil for Amazon's
	region         string
	key, secret    string
	iam            bool
}

func (l location) open(ctx context.Context) (Bucket, error) {
	if l.folder != "" {
		return openFolder(ctx, l.folder)
	}
	transport, err := minio.DefaultTransport(l.secure())
	if err != nil {
		return nil, err
	}
	return openS3(l, transport)
}

func (l location) secure() bool { return l.endpoint == nil || l.endpoint.Scheme == "https" }

func (l location) google() bool { return l.endpoint != nil && s3utils.IsGoogleEndpoint(*l.endpoint) }

// String leaves out the credentials.
func (l location) String() string {
	if l.folder != "" {
		return l.folder
	}
	var query []string
	if l.endpoint != nil {
		query = append(query, "endpoint="+l.endpoint.String())
	}
	if l.region != "" {
		query = append(query, "region="+l.region)
	}
	if l.iam {
		query = append(query, "credentials=iam")
	}
	place := strings.TrimSuffix("s3://"+l.bucket+"/"+l.prefix, "/")
	return strings.TrimSuffix(place+"?"+strings.Join(query, "&"), "?")
}

// startsWithScheme keeps a mistyped URL from being taken for a folder's name.
var startsWithScheme = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*:|^[^/]*://`)

// parseURL never quotes the URL in an error.
func parseURL(raw string) (location, error) {
	raw = strings.Trim(raw, " \t\r\n")
	scheme, rest, ok := strings.Cut(raw, "://")
	switch {
	case ok && strings.EqualFold(scheme, "s3"):
		return parseS3(rest)
	case ok && strings.EqualFold(scheme, "file"):
		u, err := url.Parse(raw)
		if err != nil || u.Path == "" || u.User != nil || strings.ContainsAny(raw, "?#") ||
			(u.Host != "" && u.Host != "localhost") {
			return location{}, errors.New("expected file:///an/absolute/path")
		}
		return location{folder: u.Path}, nil
	case raw == "" || startsWithScheme.MatchString(raw):
		return location{}, errors.New("expected a folder's path or " + s3Form)
	}
	return location{folder: raw}, nil
}

// parseS3 splits the URL itself, because secrets are often pasted with a bare '/' in them.
func parseS3(rest string) (location, error) {
	var l location
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		key, secret, _ := strings.Cut(rest[:at], ":")
		var keyErr, secretErr error
		l.key, keyErr = url.PathUnescape(key)
		l.secret, secretErr = url.PathUnescape(secret)
		if keyErr != nil || secretErr != nil || key == "" || secret == "" || strings.Contains(rest[:at], "?") {
			return l, errors.New("expected KEY:SECRET@ before the bucket, with '%' written as %25 and '?' as %3F")
		}
		rest = rest[at+1:]
	}
	path, query, _ := strings.Cut(rest, "?")
	l.bucket, l.prefix, _ = strings.Cut(strings.TrimSuffix(path, "/"), "/")
	if s3utils.CheckValidBucketNameStrict(l.bucket) != nil {
		return l, fmt.Errorf("expected %s, with a bucket name of 3 to 63 small letters, digits, '-' or '.'", s3Form)
	}
	if l.prefix != "" {
		if err := checkKey(l.prefix); err != nil {
			return l, fmt.Errorf("prefix: %w", err)
		}
		l.prefix += "/"
	}
	err := l.setOptions(query)
	return l, err
}

func (l *location) setOptions(query string) error {
	errUnknown := errors.New("the options are endpoint=URL, region=NAME and credentials=iam, each at most once")
	options, err := url.ParseQuery(query)
	if err != nil {
		return errUnknown
	}
	for name, values := range options {
		switch value := values[0]; {
		case len(values) > 1:
			return errUnknown
		case name == "endpoint":
			u, err := url.Parse(value)
			if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" ||
				u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
				return errors.New("expected an endpoint such as https://host or http://host:port")
			}
			l.endpoint = &url.URL{Scheme: u.Scheme, Host: u.Host}
		case name == "region" && !strings.ContainsFunc(value, invalidInKey):
			l.region = value
		case name == "credentials" && value == "iam":
			l.iam = true
		default:
			return errUnknown
		}
	}
	if l.iam && l.key != "" {
		return errors.New("give KEY:SECRET@ or credentials=iam, not both")
	}
	if l.iam && l.google() {
		return errors.New("credentials=iam is only for Amazon; give Google Cloud Storage an HMAC key as KEY:SECRET@")
	}
	return nil
}
