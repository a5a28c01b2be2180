// Package dashboard is the page that every node serves. It is plain files, with no build
// step, and holds no data: its scripts ask the HTTP API, with the admin token if one is needed.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
)

//go:embed assets
var embedded embed.FS

// policy backs up the scripts' own rule, that users' text only ever becomes text nodes: the browser
// refuses to parse any string as markup, and to load anything from elsewhere.
const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; object-src 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// Mount serves the page at / and its files under /dashboard/. A file of overlay, which may be
// nil, takes the place of the one with its name.
func Mount(mux *http.ServeMux, overlay fs.FS) {
	sources := map[string]fs.FS{}
	assets, _ := fs.Sub(embedded, "assets") // the name is valid
	for _, source := range []fs.FS{assets, overlay} {
		if source != nil {
			names, _ := fs.Glob(source, "*") // and so is the pattern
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
			w.Header().Set("Cache-Control", "no-cache") // so that an upgrade never meets old scripts
			http.ServeFileFS(w, r, source, name)
		})
	}
}
