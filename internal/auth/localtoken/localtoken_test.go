package localtoken

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveAsNode refuses a request without the token as a node does, and passes the others on.
func serveAsNode(t *testing.T, admitted http.Handler) (*Token, *httptest.Server) {
	dir := filepath.Join(t.TempDir(), "données 100%")
	must(t, os.Mkdir(dir, 0o700))
	token, err := Create(dir)
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+token.Secret {
			admitted.ServeHTTP(w, r)
			return
		}
		token.AddProof(w.Header(), r)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(server.Close)
	return token, server
}

// serveOther is another program on loopback, which must never see a token.
func serveOther(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("another program was given a token")
		}
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func get(t *testing.T, url string) (status int, _ error) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	response, err := (&http.Client{Transport: Transport{Base: &http.Transport{DisableKeepAlives: true}}}).Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

var noContent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

func TestTokenIsFoundForItsNode(t *testing.T) {
	_, node := serveAsNode(t, noContent)
	for _, url := range []string{node.URL, strings.Replace(node.URL, "127.0.0.1", "localhost", 1)} {
		if status, err := get(t, url); status != http.StatusNoContent {
			t.Errorf("%s: got %d, %v", url, status, err)
		}
	}
}

func TestTokenGoesToNoOtherAddress(t *testing.T) {
	token, node := serveAsNode(t, noContent)
	target, err := url.Parse(node.URL)
	must(t, err)
	naming := func(path string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			(&Token{Secret: "a guess", Path: path}).AddProof(w.Header(), r)
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
	other, link := filepath.Join(t.TempDir(), "admin.token"), filepath.Join(t.TempDir(), FileName)
	must(t, errors.Join(os.WriteFile(other, []byte("a guess"), 0o600), os.Symlink(other, link)))

	for name, c := range map[string]struct {
		handler http.HandlerFunc
		want    string
	}{
		"a proxy to the node":     {httputil.NewSingleHostReverseProxy(target).ServeHTTP, "is not the token of a node at this address"},
		"one that names its file": {naming(token.Path), "is not the token of a node at this address"},
		"another file":            {naming(other), "is not a node's"},
		"a link":                  {naming(link), "is not a plain file"},
		"a missing file":          {naming(filepath.Join(t.TempDir(), FileName)), "run this command where the node runs"},
	} {
		if _, err := get(t, serveOther(t, c.handler)); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestTokenDoesNotFollowARedirect(t *testing.T) {
	_, node := serveAsNode(t, http.RedirectHandler(serveOther(t, noContent), http.StatusFound))
	if status, err := get(t, node.URL); status != http.StatusNoContent {
		t.Errorf("got %d, %v", status, err)
	}
}
