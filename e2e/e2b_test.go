package e2e

import (
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// e2bVariables are all that a program for E2B is told.
func e2bVariables(t *testing.T, s *Site) []string {
	key := s.Token(t, "--e2b", "--ttl", "6h")
	return []string{"E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.URL, "E2B_API_KEY=" + key}
}

const e2bStory = `home user /home/user hi
failure 3 root
terminal 30 90
file /home/user/notes/a.txt
watched a.txt
signed héllo
host héllo
listed paused stopped
fork héllo
template built kept
table 10 32
chart PNG
error ZeroDivisionError
`

func TestStoryWithE2BsSDKs(t *testing.T) {
	u := startDataUp(t)
	env := append(e2bVariables(t, u.Site), "E2B_VOLUME_API_URL="+u.URL) // which only plain HTTP needs
	for language, command := range map[string][]string{
		"Python":     {"../.tools/e2b/bin/python", "testdata/e2b/story.py"},
		"JavaScript": {"node", "../web/e2e/e2b/story.js"},
	} {
		t.Run(language, func(t *testing.T) {
			if got := RunWithSDK(t, env, command[0], command[1]); got != e2bStory {
				t.Errorf("it printed:\n%s", got)
			}
		})
	}
}

func TestOpenAIsAgentsWorkInTheirE2BSandbox(t *testing.T) {
	env := e2bVariables(t, startUp(t, t.TempDir()).Site)
	got := RunWithSDK(t, env, "../.tools/openai-agents/bin/python", "testdata/e2b/agent.py")
	if got != "sum -1\nedited\nsame sandbox True\nsum 5\n" {
		t.Errorf("it printed:\n%s", got)
	}
}
