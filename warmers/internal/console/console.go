// Package console serves the web console: plain JavaScript modules, which need no build step.
// They hold no data. The browser asks the admin API for that, as any other client must.
package console

import (
	"embed"
	"net/http"
	"strings"
)

//go:embed page
var page embed.FS

// policy keeps the browser from asking any other site for anything.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"form-action 'none'; base-uri 'none'; frame-ancestors 'none'"

// Handler serves the console on / and its parts under /page/.
func Handler() http.Handler {
	files := http.FileServerFS(page)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache") // The modules of two versions must not meet after an upgrade.
		switch {
		case r.URL.Path == "/":
			http.ServeFileFS(w, r, page, "page/index.html")
		case strings.HasSuffix(r.URL.Path, "/"):
			http.NotFound(w, r)
		default:
			files.ServeHTTP(w, r)
		}
	})
}
