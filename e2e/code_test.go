package e2e

import (
	"encoding/base64"
	"encoding/json"
	"image/png"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// What does not depend on Python or on a real machine is tested in package fast.

func wantPicture(t testing.TB, result protocol.CellResult) {
	t.Helper()
	picture := base64.NewDecoder(base64.StdEncoding, strings.NewReader(result.Text(protocol.MIMEPNG)))
	Must(t, Failure(png.Decode(picture)))
}

func TestCodeAnalysisOnTheDataTemplate(t *testing.T) {
	u := startDataUp(t)
	b := u.NewBox(t, protocol.CreateRequest{Template: "data", Env: map[string]string{"COLOUR": "red"}})
	const fresh = `
		import os, random, sys
		print("pandas" in sys.modules, os.getcwd(), os.environ.get("COLOUR"), "frame" in dir())
		import numpy
		[random.random(), numpy.random.rand()]`
	first := b.Cell(t, Code{Code: fresh, Cwd: "/home/user"}, protocol.CellOK)
	if first.Stdout != "True /home/user red False\n" || first.ExecutionCount != 1 || first.Restarted {
		t.Errorf("the first cell did not get a warm kernel that is as good as new: %+v", first)
	}
	var mine, theirs [2]float64
	Must(t, json.Unmarshal(first.Results[0][protocol.MIMEJSON], &mine))
	clone := u.NewBox(t, protocol.CreateRequest{Template: "data"}).Cell(t, Code{Code: fresh}, protocol.CellOK)
	Must(t, json.Unmarshal(clone.Results[0][protocol.MIMEJSON], &theirs))
	if !strings.HasPrefix(clone.Stdout, "True") || mine[0] == theirs[0] || mine[1] == theirs[1] {
		t.Errorf("two sessions drew %v and %v; the second printed %q", mine, theirs, clone.Stdout)
	}

	Must(t, b.Put(t, "/home/user/sales.csv", "day,amount\n2026-01-01,10\n2026-01-02,\n2026-01-03,32\n"))
	const load = "import pandas as pd\nsales = pd.read_csv('sales.csv', parse_dates=['day'])\nsales"
	shown := b.Cell(t, Code{Code: load}, protocol.CellOK).Results[0]
	const table = `{"columns":["day","amount"],"index":[0,1,2],"rows":[["2026-01-01T00:00:00",10.0],` +
		`["2026-01-02T00:00:00",null],["2026-01-03T00:00:00",32.0]],"total_rows":3}`
	if string(shown[protocol.MIMETable]) != table || !strings.Contains(shown.Text(protocol.MIMEHTML), "<table") {
		t.Errorf("the DataFrame came as %s", shown)
	}
	long := b.Cell(t, Code{Code: "pd.DataFrame({'text': ['x' * 1000] * 20000})"}, protocol.CellOK)
	if table := long.Results[0].Table(); len(table.Rows) < 1000 || table.TotalRows != 20000 || long.Truncated {
		t.Errorf("of a long DataFrame came %d rows, and %+v", len(table.Rows), long.Cell)
	}
	const typed = "enum Unit { Euro }; const n: number = 42; Unit[0] + n"
	b.Shows(t, Code{Language: protocol.TypeScript, Code: typed}, "'Euro42'")

	// Two idle kernels do not keep it awake.
	sleepy := protocol.UpdateRequest{IdleTimeout: Duration(time.Second)}
	Must(t, Failure(u.Client.UpdateSession(Bounded(t), b.ID, sleepy)))
	u.AwaitState(t, b.ID, protocol.StatePaused)
	const draw = "import matplotlib.pyplot as plt\nsales.plot(x='day')\nplt.show()\nint(sales.amount.sum())"
	drawn := b.Shows(t, Code{Code: draw}, "42")
	if len(drawn.Results) != 2 || drawn.Results[0].Main() || drawn.Stderr != "" {
		t.Fatalf("got %d results, and %q", len(drawn.Results), drawn.Stderr)
	}
	wantPicture(t, drawn.Results[0])

	forked, err := u.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{})
	Must(t, err)
	fork := Box{Site: u.Site, ID: forked.ID}
	fork.Shows(t, Code{Code: "sales = sales.dropna(); len(sales)"}, "2")
	fork.Shows(t, Code{Language: protocol.TypeScript, Code: "n"}, "42")
	Must(t, Failure(u.Client.CreateSnapshot(Bounded(t), b.ID, "analysis")))
	copied := u.NewBox(t, protocol.CreateRequest{Snapshot: "analysis"})
	copied.Shows(t, Code{Code: "len(sales)"}, "3")
	drawn = copied.Cell(t, Code{Code: "from PIL import Image; Image.new('RGB', (4, 4))"}, protocol.CellOK)
	wantPicture(t, drawn.Results[0])

	// The warm kernel began with rights that these rules take away.
	hardened := u.NewBox(t, protocol.CreateRequest{Template: "data", ReadOnlyRoot: true})
	const probe = "import sys; print('pandas' in sys.modules)\n!sudo -n true 2>/dev/null || echo refused"
	hardened.Shows(t, Code{Code: probe}, "False\nrefused")
	drawn = hardened.Cell(t, Code{Code: "import matplotlib.pyplot as plt; plt.plot([1]);"}, protocol.CellOK)
	wantPicture(t, drawn.Results[0])
}

func TestCodePythonOnTheDefaultTemplate(t *testing.T) {
	const secret = `s3cret"<value>\é`
	u := sharedUp(t)
	b := u.NewBox(t, protocol.CreateRequest{
		Secrets: map[string]protocol.Secret{"TOKEN": {Value: secret}}, Limits: protocol.Limits{CPUSeconds: 20},
	})
	b.Shows(t, Code{Code: "  import os, time\n  x = 41\n  print('hello')\n  x + 1"}, "hello\n42")
	failed := b.Cell(t, Code{Code: "1 / 0"}, protocol.CellFailed)
	if e := failed.Error; e.Name != "ZeroDivisionError" || e.Value != "division by zero" ||
		!strings.Contains(e.Traceback, "Cell In[2], line 1\n----> 1 1 / 0") || failed.ExecutionCount != 2 {
		t.Errorf("got %+v and %+v", failed.Cell, e)
	}
	b.Cell(t, Code{Code: "input()"}, protocol.CellFailed)
	const unshowable = "type('A', (), {'__repr__': lambda _: {}[1]})()"
	if e := b.Cell(t, Code{Code: unshowable}, protocol.CellFailed).Error; e.Name != "KeyError" {
		t.Errorf("got %+v", e)
	}
	b.Shows(t, Code{Code: "import asyncio, sys; sys.stdout.close()"}, "")
	if got := b.Shows(t, Code{Code: "!echo {x}; echo no >&2"}, "41"); got.Stderr != "no\n" {
		t.Errorf("stderr is %q", got.Stderr)
	}
	b.Shows(t, Code{Code: "os.environ['ONCE']", Env: map[string]string{"ONCE": "1"}}, "'1'")
	b.Shows(t, Code{Code: "{'ONCE', 'MPLBACKEND', 'FORCE_COLOR'} & set(os.environ)"}, "set()")
	b.Shows(t, Code{Code: "import multiprocessing\nwith multiprocessing.Pool(1) as p: p.map(print, [7])"}, "7")
	if ports, err := u.Client.Ports(Bounded(t), b.ID); err != nil || len(ports) > 0 {
		t.Errorf("the kernel listens on %v: %v", ports, err)
	}

	// The folder for a user's packages is new to the kernel.
	b.Shows(t, Code{Code: `import zipfile
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "answer = 42")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "")
!pip install -q --no-index tiny-1-py3-none-any.whl
import tiny; tiny.answer`}, "42")

	leaky := b.Cell(t, Code{Code: `import html, json
from IPython.display import HTML
token = os.environ["TOKEN"]
print(token, json.dumps(token))
display({token: [token]}, HTML(html.escape(token)))
raise KeyError(token)`}, protocol.CellFailed)
	if all, _ := json.Marshal(leaky); strings.Contains(string(all), "s3cret") || len(leaky.Results) != 2 {
		t.Errorf("got %s", all)
	}

	late := b.Cell(t, Code{Code: "time.sleep(999)", Timeout: Duration(time.Second)}, protocol.CellTimedOut)
	if !strings.Contains(late.Error.Traceback, "time.sleep(999)") || late.KernelEnded {
		t.Errorf("got %+v and %+v", late.Cell, late.Error)
	}
	// The last is interrupted again in IPython's own code, as happens on a slow machine.
	for _, code := range []string{
		"await asyncio.sleep(999)", "await asyncio.sleep(0); time.sleep(999)",
		"get_ipython().showtraceback = eval('lambda *a, **k: sleep(2)', vars(time))\nawait asyncio.sleep(999)",
	} {
		late = b.Cell(t, Code{Code: code, Timeout: Duration(time.Second / 2)}, protocol.CellTimedOut)
		if late.KernelEnded {
			t.Fatalf("stopping %q cost the kernel", code)
		}
	}
	wait := b.BeginCell(t, Code{Code: "print('a')\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint('b'); x"})
	u.Pause(t, b.ID)
	b.Want(t, "touch go", "")
	if got := wait(); got.Stdout != "a\nb\n" || got.Results[0].Text(protocol.MIMEText) != "41" {
		t.Errorf("across a pause, got %+v", got)
	}

	died := b.Cell(t, Code{Code: "print('last'); hog = b'x' * (1500 << 20); time.sleep(999)"}, protocol.CellKernelDied)
	if died.Stdout != "last\n" || !died.KernelEnded || !strings.Contains(died.Error.Value, "want of memory") {
		t.Errorf("got %+v and %+v", died, died.Error)
	}
	if next := b.Shows(t, Code{Code: "'x' in dir()"}, "False"); !next.Restarted || next.ExecutionCount != 1 {
		t.Errorf("after that, got %+v", next.Cell)
	}
}
