package cli

import "testing"

func TestProxyCommandOnWindows(t *testing.T) {
	got, err := proxyCommand([]string{`C:\Program Files\100%\berth.exe`, "--data", `D:\`}, "windows")
	if want := `"C:/Program Files/100%%/berth.exe" --data "D:/" "%h"`; err != nil || got != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}

func TestProxyCommandCannotAddASetting(t *testing.T) {
	if got, err := proxyCommand([]string{"berth", "--data", "/a\nLocalCommand true"}, "linux"); err == nil {
		t.Errorf("got %q", got)
	}
}
