//go:build jobs

package e2e

import (
	"image/png"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// These jobs take minutes to install, so only `make test-jobs` has them.
func init() { Patience = 20 * time.Minute }

func TestJobDjangoWithPostgreSQL(t *testing.T) {
	env := map[string]string{"DJANGO_SUPERUSER_PASSWORD": "swordfish"}
	b := upWithRegistries(t).NewBox(t, protocol.CreateRequest{Env: env})
	b.Want(t, `sudo apt install --no-install-recommends postgresql >log`, "")
	b.Want(t, `sudo service postgresql start >log && sudo -u postgres createuser --createdb user && createdb site`, "")
	b.Want(t, `pip install -q 'django==5.2.*' 'psycopg[binary]'`, "")
	b.Want(t, `django-admin startproject site_ . &&
		echo 'DATABASES["default"] = {"ENGINE": "django.db.backends.postgresql", "NAME": "site"}' >>site_/settings.py &&
		python manage.py migrate >log &&
		python manage.py createsuperuser --no-input --username admin --email admin@berth.test`,
		"Superuser created successfully.")
	link := serveInPreview(t, b, Job{Command: "python manage.py runserver"}, 8000)

	// The login's token, cookie and redirect all pass the preview, and the database outlasts a pause.
	origin, query, _ := strings.Cut(link, "/?")
	login, jar := origin+"/admin/login/?next=/admin/&"+query, filepath.Join(t.TempDir(), "cookies")
	form := curlPreview(t, "-c", jar, login)
	token := regexp.MustCompile(`"csrfmiddlewaretoken" value="(\w+)"`).FindStringSubmatch(form)
	if token == nil {
		t.Fatalf("the form is %s", form)
	}
	b.Pause(t, b.ID)
	page := curlPreview(t, "-L", "-b", jar, "-c", jar, "-H", "Origin: "+origin,
		"-d", "username=admin&password=swordfish&csrfmiddlewaretoken="+token[1], login)
	wantPreview(t, page, "Site administration")
	b.Want(t, `psql -At site -c 'select count(*) from django_session'`, "1")
}

func TestJobChromiumInTheGuest(t *testing.T) {
	o := startOutside(t, "BERTH_PACKAGES_MODE=allowed")
	b := o.NewBox(t, protocol.CreateRequest{
		Env: o.env(), Network: &protocol.Network{Allow: []string{"web.berth.test"}},
	})
	b.Want(t, `sudo apt install --no-install-recommends chromium fonts-liberation >log &&
		npm install --no-audit playwright-core@1.61 >log`, "")
	b.Want(t, `chromium --headless --window-size=640,480 --screenshot=page.png http://web.berth.test:$PLAIN/ 2>log`, "")
	picture, err := png.DecodeConfig(strings.NewReader(b.Get(t, "page.png")))
	if err != nil || picture.Width != 640 {
		t.Errorf("the screenshot is %+v, with the error %v", picture, err)
	}

	Must(t, b.Put(t, "drive.mjs", `import { chromium } from "playwright-core";
		const options = { executablePath: "/usr/bin/chromium", chromiumSandbox: true, timeout: 0 };
		const browser = await chromium.launch(options);
		const page = await browser.newPage();
		await page.goto("http://web.berth.test:" + process.env.PLAIN, { timeout: 0 });
		console.log((await page.textContent("body")).trim(), await page.evaluate(() => navigator.onLine));
		await page.goto("http://other.berth.test:" + process.env.PLAIN).catch(({ message }) => {
			console.log(message.match(/ERR_\w+/)[0]);
		});
		await browser.close();`))
	b.Want(t, "node drive.mjs", "web.berth.test true\nERR_NAME_NOT_RESOLVED")
	o.wantNoRequest(t, "other.berth.test")
}
