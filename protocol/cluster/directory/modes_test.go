package directory

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
)

func TestRedis(t *testing.T) {
	for mode, start := range map[string]func(testing.TB) *servers.SecureRedis{
		"Standalone": servers.RedisAlone, "Sentinel": servers.RedisSentinel, "Cluster": servers.RedisCluster,
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			for name, test := range suite {
				server.Flush()
				t.Run(name, func(t *testing.T) { test(t, open(t, server.URL)) })
			}
			t.Run("NeedsEveryCredential", func(t *testing.T) { testNeedsEveryCredential(t, server.URL) })
			if mode == "Sentinel" {
				t.Run("FollowsAFailover", func(t *testing.T) { testFollowsAFailover(t, server) })
			}
		})
	}
}

func testNeedsEveryCredential(t *testing.T, good string) {
	stranger := url.QueryEscape(servers.NewAuthority(t).File)
	for pattern, with := range map[string]string{
		`://:[^@]*@`: "://:hunter2@", `sentinel_password=[^&]*`: "sentinel_password=hunter2",
		`&(cert|key)_file=[^&]*`: "", `ca_file=[^&]*`: "ca_file=" + stranger, `\?`: "?server_name=another&",
	} {
		bad := regexp.MustCompile(pattern).ReplaceAllLiteralString(good, with)
		if bad == good {
			continue
		}
		_, err := Open(t.Context(), bad)
		shown := fmt.Sprint(err)
		if !strings.Contains(shown, "connect: Redis at") ||
			regexp.MustCompile(`hunter2|data.*word|watch.*word.*2`).MatchString(shown) {
			t.Errorf("with %s changed, got %v, want a refusal without a password", pattern, err)
		}
	}
}

func testFollowsAFailover(t *testing.T, server *servers.SecureRedis) {
	d := open(t, server.URL)
	w := watch(t, d)
	w.await(t, d, "before")
	wantClaim(t, d, "kept", "a", long, "a")
	server.KillMaster(leaseKey("kept"))
	w.await(t, d, "after")
	wantClaim(t, d, "kept", "b", long, "a")
	wantClaim(t, d, "new", "b", long, "b")
}

func TestURLsNameTheirServers(t *testing.T) {
	for text, want := range map[string][]string{
		"REDIS://one":                           {"one:6379"},
		"redis+sentinel://:p@one,two:1/berth/4": {"one:26379", "two:1"},
		"rediss+cluster://u:p@[::1]:7, two":     {"[::1]:7", "two:6379"},
	} {
		if got, err := parseURL(text); err != nil || !slices.Equal(got.addresses, want) {
			t.Errorf("%s: got %v, %v", text, got.addresses, err)
		}
	}
}
