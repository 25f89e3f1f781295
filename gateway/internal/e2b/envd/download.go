package envd

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"path"

	"github.com/klauspost/compress/gzip"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/frontend"
)

// download streams a file, or one range of it.
func download(c echo.Context, sandbox access.Sandbox) error {
	request := c.Request()
	name := c.QueryParam("path")
	byteRange := request.Header.Get("Range")
	if request.Header.Get("If-Range") != "" {
		byteRange = "" // the whole file is right, whether or not it has changed
	}
	file, err := filesOf(sandbox, c.QueryParam("username")).Download(request.Context(), fromHome(name), byteRange)
	if err != nil {
		return explainTransfer(err)
	}
	defer file.Body.Close()

	header := c.Response().Header()
	for _, passed := range []string{"Content-Length", "Content-Range", "Accept-Ranges", "Last-Modified"} {
		if value := file.Header.Get(passed); value != "" {
			header.Set(passed, value)
		}
	}
	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": path.Base(name)}))
	header.Set("Cache-Control", "no-store")
	send := io.Copy
	// Every client offers gzip among others. One that has been told to use it offers nothing else.
	if request.Header.Get("Accept-Encoding") == "gzip" && file.StatusCode == http.StatusOK && file.ContentLength > 0 {
		header.Del("Content-Length")
		header.Set("Content-Encoding", "gzip")
		send = copyCompressed
	}
	c.Response().WriteHeader(file.StatusCode)
	if _, err := send(frontend.NewDownload(c.Response(), false), file.Body); err != nil {
		frontend.BreakOff(c.Response())
	}
	return nil
}

// copyCompressed ends the gzip stream only if from was whole.
func copyCompressed(to io.Writer, from io.Reader) (int64, error) {
	compressed, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // the level is valid
	n, err := io.Copy(compressed, from)
	if err != nil {
		return n, err
	}
	return n, compressed.Close()
}
