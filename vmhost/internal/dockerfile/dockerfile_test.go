package dockerfile

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func plan(text string, args map[string]string) ([]*Stage, error) {
	f, err := Parse(text, args, "")
	if err != nil {
		return nil, err
	}
	return f.Plan(map[string]Config{"python": {Env: map[string]string{"PATH": "/py"}, User: "py", Workdir: "/code"}})
}

func lastStep(t *testing.T, text string, args map[string]string) Step {
	t.Helper()
	stages, err := plan(text, args)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	steps := stages[len(stages)-1].Steps
	return steps[len(steps)-1]
}

func TestWhatARunGets(t *testing.T) {
	for text, want := range map[string]string{
		"FROM a\nRUN x $y": `["/bin/sh" "-c" "x $y"] root / A=`,
		"FROM python\nWORKDIR sub\nRUN [\"x\", \"y\"]":       `["x" "y"] py /code/sub A=`,
		"FROM a\nSHELL [\"bash\", \"-ec\"]\nUSER 1:2\nRUN x": `["bash" "-ec" "x"] 1:2 / A=`,
		"FROM python\nENV A=/bin:$PATH\nRUN [\"x\"]":         `["x"] py /code A=/bin:/py`,
		"FROM a\nENV B=1\nENV B=2 A=$B\nRUN [\"x\"]":         `["x"] root / A=1`,
		"ARG A=global\nFROM a\nRUN [\"x\"]":                  `["x"] root / A=`,
		"ARG A=$TARGETPLATFORM\nFROM a\nARG A\nRUN [\"x\"]":  `["x"] root / A=linux/amd64`,

		"FROM a AS b\nARG GIVEN=no\nFROM b\nARG A=$GIVEN\nRUN [\"x\"]": `["x"] root / A=yes`,

		"FROM a\nENV A=${GIVEN:-undeclared}\nRUN [\"x\"]":   `["x"] root / A=undeclared`,
		"FROM a\nARG V=1.2.3\nENV A=${V//./_}\nRUN [\"x\"]": `["x"] root / A=1_2_3`,
		"# escape=`\nFROM a\nRUN x `\n y":                   `["/bin/sh" "-c" "x  y"] root / A=`,
		"FROM a\nRUN <<-E\n\tx\n\ty\nE":                     `["/bin/sh" "-c" "x\ny\n"] root / A=`,
		"FROM a\nRUN cat <<E >f\nx\nE":                      `["/bin/sh" "-c" "cat <<E >f\nx\nE"] root / A=`,
		"FROM a\nRUN <<E\n#!/bin/python\nE":                 `["/bin/sh" "-c" "/run/heredoc/script"] root / A=`,
	} {
		run := lastStep(t, text, map[string]string{"GIVEN": "yes"}).Run
		if got := fmt.Sprintf("%q %s %s A=%s", run.Argv, run.User, run.Workdir, run.Env["A"]); got != want {
			t.Errorf("%q runs %s, want %s", text, got, want)
		}
	}
}

func TestWhatACopyGets(t *testing.T) {
	for text, want := range map[string]Copy{
		"COPY a b .":             {Paths: []string{"a", "b"}, To: "/code/"},
		"COPY --link /a ../b":    {Paths: []string{"/a"}, To: "/b"},
		`COPY ["a b", "$PATH/"]`: {Paths: []string{"a b"}, To: "/py/"},
		"COPY --parents a/./b /": {Paths: []string{"a/./b"}, To: "/", Parents: true},
		"ADD --exclude=*.o a http://b/c /d": {
			Paths: []string{"a"}, URLs: []string{"http://b/c"}, To: "/d", Exclude: []string{"*.o"}, UnpackPaths: true,
		},
		"COPY <<A <<'B' /\n'$PATH'\nA\n$PATH\nB": {Heredocs: []Heredoc{{"A", "'/py'\n"}, {"B", "$PATH\n"}}, To: "/"},
	} {
		if got := lastStep(t, "FROM python\n"+text, nil).Copy; !reflect.DeepEqual(*got, want) {
			t.Errorf("%q is %+v", text, *got)
		}
	}
}

func TestWhereMountsGo(t *testing.T) {
	for flag, want := range map[string]Mount{
		"from=other":                    {Kind: Bind, Target: "/code", ReadOnly: true, Mode: 0o755},
		"type=cache,target=c,uid=5":     {Kind: Cache, Target: "/code/c", ID: "/code/c", Mode: 0o755, UID: 5},
		"type=secret,id=a":              {Kind: Secret, Target: "/run/secrets/a", ReadOnly: true, ID: "a", Mode: 0o400},
		"type=secret,target=/b,mode=44": {Kind: Secret, Target: "/b", ReadOnly: true, ID: "b", Mode: 0o44},
		"type=secret,id=a,env=A":        {Kind: Secret, ReadOnly: true, ID: "a", Env: "A", Mode: 0o400},
	} {
		got := lastStep(t, "FROM python\nRUN --mount="+flag+" x", nil).Run.Mounts[0]
		if got.From = nil; got != want {
			t.Errorf("%s is %+v", flag, got)
		}
	}
}

func TestOnlyWhatTheTargetNeedsIsBuilt(t *testing.T) {
	const text = "ARG BASE=first\nFROM first AS one\nFROM --platform=windows/amd64 unused\nONBUILD RUN x\n" +
		"FROM third AS Three\nCOPY --from=0 / /\nFROM $BASE\nRUN --mount=from=three,target=/m x\nCOPY --from=image / /"
	for target, want := range map[string][]Source{
		"": {{"other", 7}, {"third", 5}, {"first", 2}, {"image", 9}}, "THREE": {{"third", 5}, {"first", 2}},
	} {
		f, err := Parse(text, map[string]string{"BASE": "other", "TYPO": ""}, target)
		if err != nil {
			t.Fatal(err)
		}
		stages, err := f.Plan(nil)
		if err != nil || !slices.Equal(f.Sources, want) || len(stages) != len(want) ||
			stages[len(stages)-1].Source != want[0].Name || !slices.Equal(f.UnusedArgs(), []string{"TYPO"}) {
			t.Errorf("the target %q needs %v in %d stages (%v)", target, f.Sources, len(stages), err)
		}
	}
}

func TestRefusalsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"ONBUILD RUN x":                          "ONBUILD is not supported",
		"COPPY a b":                              "unknown instruction",
		"COPY --fast a b":                        "unknown flag",
		"RUN --mount=type=ssh x":                 "type=ssh is not supported",
		"RUN --network=none x":                   "none is not supported",
		"RUN --security=insecure x":              "security",
		"RUN --device=gpu x":                     "--device is not supported",
		"RUN --mount=type=cache x":               "needs a target",
		"RUN --mount=source=../a,target=/a x":    "outside the context",
		"RUN --mount=type=secret,id=a,env=a-b x": "a secret's name",
		"RUN <<E\nx":                             "unterminated heredoc",
		"RUN":                                    "needs a command",
		"RUN []":                                 "needs a command",
		"ADD https://host/repo.git#main /":       "git repository is not supported",
		"ADD --checksum=md5:0 http://a/b /":      "--checksum must be",
		"COPY http://a/b /":                      "use ADD",
		"COPY a/../../b /":                       "outside the context",
		"COPY --chmod=999 a /":                   "neither octal",
		"COPY --from=b a /\nFROM a AS b\nFROM a AS c\nCOPY --from=0 a /": "not a stage before",
		"COPY --from=$A a /":                 "takes no variable",
		"FROM --platform=linux/arm64 a":      "only linux/amd64",
		"FROM $UNSET":                        "is empty",
		"ENV A=${B:?needed}":                 "B: needed",
		"RUN \x00":                           "NUL",
		"RUN " + strings.Repeat("x", 70_000): "a line may have",
	} {
		_, err := plan("FROM a\n\n# comment\n"+text, nil)
		if err == nil || !strings.Contains(err.Error(), "Dockerfile line 4: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gives %v, want %q", text, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	large := "FROM a\nENV A=" + strings.Repeat("x", 30_000) + "\n"
	for text, want := range map[string]string{
		"":                                "no instructions",
		"ARG A":                           "no FROM",
		"RUN x":                           "line 1: only ARG",
		"# syntax=other/frontend\nFROM a": "line 1: the syntax",
		large + "ENV A=$A$A$A":            "line 3: env has",
		large + "ENV B=${A//x/$A}":        "line 3: the variables",
		large + "USER " + strings.Repeat("$A", 1000):                 "line 3: the variables",
		"FROM a\n" + strings.Repeat("RUN x\n", maxInstructions):      "instructions",
		"FROM a AS s\n" + strings.Repeat("FROM s AS s\n", maxStages): "stages",
	} {
		if _, err := plan(text, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gives %v, want %q", text, err, want)
		}
	}
}

func TestWhatEveryRunIsGivenCountsAsExpanded(t *testing.T) {
	variables := "ENV"
	for i := range 5000 {
		variables += fmt.Sprintf(" v%d=", i)
	}
	for _, given := range []string{variables, `SHELL ["sh"` + strings.Repeat(`,""`, 5000) + "]"} {
		_, err := plan("FROM a\n"+given+strings.Repeat("\nRUN x", 200), nil)
		if err == nil || !strings.Contains(err.Error(), "may expand to") {
			t.Errorf("%.20s gives %v", given, err)
		}
	}
}

func TestDockerfilesAsPeopleSaveThem(t *testing.T) {
	const clean = "# syntax=docker/dockerfile:1\nFROM a\nENV A=é \\\n  B=2\nRUN <<E\necho $A\nE\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	want := lastStep(t, clean, nil)
	for _, text := range []string{"\ufeff" + windows, utf16, strings.ReplaceAll(strings.TrimSpace(clean), "\n", "\r")} {
		if got := lastStep(t, text, nil); !reflect.DeepEqual(got, want) {
			t.Errorf("%q runs %+v", text, got.Run)
		}
	}
}

func TestModesAreThoseOfChmod(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{"0644", "4755", "+x", "u=rwX,go=rX", "a-w,u+s", "g=u", "o=", "ug+w-r", "+t"} {
		for _, old := range []uint16{0o640, 0o751} {
			const script = `umask 0; chmod "$1" "$0" && chmod -- "$2" "$0"`
			if err := exec.Command("sh", "-c", script, file, fmt.Sprintf("%o", old), text).Run(); err != nil {
				t.Fatal(err)
			}
			var want syscall.Stat_t
			if err := syscall.Stat(file, &want); err != nil {
				t.Fatal(err)
			}
			mode, err := ParseMode(text)
			if err != nil {
				t.Fatal(err)
			}
			if got := mode(old, false); got != uint16(want.Mode&0o7777) {
				t.Errorf("%s makes %o of %o, and chmod %o", text, got, old, want.Mode&0o7777)
			}
		}
	}
}
