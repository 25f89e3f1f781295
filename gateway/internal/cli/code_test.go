package cli

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func serveAChart(t *testing.T) {
	serveLocally(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `data: {"type":"result","id":1,"result":{"text/plain":"<Figure>","image/png":"UE5H"}}`+"\n\n",
			`data: {"type":"end","id":2,"cell":{"status":"ok"}}`+"\n\n")
	})
}

func TestCodeSavesEachPictureAsANewFile(t *testing.T) {
	serveAChart(t)
	folder := filepath.Join(t.TempDir(), "charts")
	for range 2 {
		code, stdout, stderr := runBerth(t, "code", "s_1", "--images", folder, "plot()")
		saved, err := os.ReadFile(strings.TrimSpace(stdout))
		if code != 0 || string(saved) != "PNG" {
			t.Fatalf("exit %d, %q, %q; the file has %q, %v", code, stdout, stderr, saved, err)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(folder, "*.png")); len(files) != 2 {
		t.Errorf("two cells left %q", files)
	}
}

func TestCodeFailsIfAPictureCannotBeSaved(t *testing.T) {
	serveAChart(t)
	code, stdout, stderr := runBerth(t, "code", "s_1", "--images", urlFile(os.Getenv("BERTH_DATA")), "plot()")
	if code != ExitFailure || stdout != "<Figure>\n" || !strings.Contains(stderr, "save a picture") {
		t.Errorf("exit %d, %q, %q", code, stdout, stderr)
	}
}
