// Package dashboard is the web page that every node serves. It consists of static files with no build step. The files
// hold no data: the scripts call the HTTP API, with the admin token if one is needed. Start at assets/app.js, which
// lists the views.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
)

//go:embed assets
var embedded embed.FS

// policy is the Content-Security-Policy. The scripts only ever put users' text in text nodes, and the policy enforces
// that: the browser refuses to parse any string as markup, and to load anything from another origin.
const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; object-src 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// Mount serves the page at / and its files under /dashboard/. The files of overlay, which may be nil, are served too,
// and replace those of the same name.
func Mount(mux *http.ServeMux, overlay fs.FS) {
	sources := map[string]fs.FS{}
	assets, _ := fs.Sub(embedded, "assets") // Sub fails only for an invalid name.
	for _, source := range []fs.FS{assets, overlay} {
		if source != nil {
			names, _ := fs.Glob(source, "*") // Glob fails only for an invalid pattern.
			for _, name := range names {
				sources[name] = source
			}
		}
	}
	for name, source := range sources {
		route := path.Join("/dashboard", name)
		if name == "index.html" {
			route = "/{$}"
		}
		mux.HandleFunc("GET "+route, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", policy)
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cache-Control", "no-cache") // After an upgrade the browser must not use old scripts.
			http.ServeFileFS(w, r, source, name)
		})
	}
}
