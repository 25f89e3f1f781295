package bucket

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRedactKeepsAllButTheCredentials(t *testing.T) {
	for text, want := range map[string]string{
		"data/bucket":                "data/bucket",
		" /srv/my bucket\r\n":        "/srv/my bucket",
		"file:///srv/my%20bucket":    "/srv/my bucket",
		"s3://store":                 "s3://store",
		"S3://key:se/cr+et@store/a/": "s3://store/a",
		"s3://store?credentials=iam": "s3://store?credentials=iam",

		"s3://key:p@ss@store/a/b?region=r&endpoint=http://127.0.0.1:9/": "s3://store/a/b?" +
			"endpoint=http://127.0.0.1:9&region=r",
	} {
		if got := Redact(text); got != want {
			t.Errorf("Redact(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestSecretsMayBePastedOrEscaped(t *testing.T) {
	for _, text := range []string{"s3://key:a/b+c:d@e@store", "s3://key:a%2Fb%2Bc%3Ad%40e@store"} {
		at, err := parseURL(text)
		must(t, err)
		if at.key != "key" || at.secret != "a/b+c:d@e" || at.bucket != "store" {
			t.Errorf("%s gave %#v", text, at)
		}
	}
}

func TestInvalidURLsAreRefusedWithoutTheirSecrets(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, text := range []string{
		"", " ", "s3://", "s3://key:hunter2", "s3://hunter2@store", "s3://key:hunter2%zz@store", "s3://key:hunter2@",
		"s3:/key:hunter2@store", "key:hunter2@store", `"s3://key:hunter2@store"`, "gs://key:hunter2@store",
		"s3://key:hunter2@store/../a", "s3://store?secret=hunter2", "s3://store?hunter2",
		"s3://store?region=a&region=b",
		"s3://store?endpoint=http://key:hunter2@localhost", "s3://store?endpoint=http://key:hunter2%40localhost",
		"s3://store?endpoint=localhost:9", "s3://store?endpoint=", "s3://store?credentials=hunter2",
		"s3://key:hunter2@store?credentials=iam", "file://relative/path", "file://key:hunter2@/path",
		"s3://store?endpoint=https://storage.googleapis.com&credentials=iam",
	} {
		_, err := Open(t.Context(), text)
		wantError(t, err, "invalid bucket URL")
		if shown := fmt.Sprint(err, Redact(text)); strings.Contains(shown, "hunter2") {
			t.Errorf("%q shows its secret: %s", text, shown)
		}
	}
}

func TestCredentialsComeFromURLThenVariablesThenFile(t *testing.T) {
	full := s3Server.URL(t)
	u, err := url.Parse(full)
	must(t, err)
	key := u.User.Username()
	secret, _ := u.User.Password()
	u.User = nil
	bare := u.String()

	file := filepath.Join(t.TempDir(), "credentials")
	variables := []string{"ACCESS_KEY_ID", "ACCESS_KEY", "SECRET_ACCESS_KEY", "SECRET_KEY", "SESSION_TOKEN", "PROFILE"}
	for _, name := range variables {
		t.Setenv("AWS_"+name, "")
	}
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	t.Setenv("AWS_CONFIG_FILE", file+".none")
	_, err = Open(t.Context(), bare)
	wantError(t, err, "no credentials")

	profile := "\ufeff[default]\r\naws_access_key_id = " + key + "\r\naws_secret_access_key = " + secret + "\r\n"
	must(t, os.WriteFile(file, []byte(profile), 0o600))
	must(t, Check(t.Context(), open(t, bare)))

	t.Setenv("AWS_ACCESS_KEY_ID", key)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
	err = Check(t.Context(), open(t, bare))
	wantError(t, err, "S3 answered 403")
	if strings.Contains(fmt.Sprint(err), "hunter2") {
		t.Errorf("the error shows the secret: %v", err)
	}
	must(t, Check(t.Context(), open(t, full)))

	must(t, os.Remove(file))
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	must(t, Check(t.Context(), open(t, bare)))
}

func TestAmazonIsReachedByItsPlainRegionalName(t *testing.T) {
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	const private = "bucket.vpce-1a2b.s3.eu-west-1.vpce.amazonaws.com"
	for query, want := range map[string]string{
		"":                  "berth.s3.eu-west-1.amazonaws.com",
		"?region=us-east-1": "berth.s3.us-east-1.amazonaws.com",
		"?endpoint=https://s3.us-west-2.amazonaws.com":           "berth.s3.us-west-2.amazonaws.com",
		"?endpoint=https://s3.dualstack.us-west-2.amazonaws.com": "berth.s3.dualstack.us-west-2.amazonaws.com",
		"?endpoint=https://" + private:                           "berth." + private,
	} {
		var got string
		b := openAt(t, "s3://key:secret@berth"+query, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			got = r.URL.Host
			if r.URL.Query().Has("location") {
				_, _ = fmt.Fprint(w, "<LocationConstraint>eu-west-1</LocationConstraint>")
			}
		}))
		must(t, b.Put(t.Context(), "a", nil))
		if got != want {
			t.Errorf("with %q the request went to %s, want %s", query, got, want)
		}
	}
}
