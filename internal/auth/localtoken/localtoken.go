// Package localtoken implements the admin token that a node generates for itself, and the way in which a command on the
// same machine finds it. Token is the node's side, and Transport is the command's.
//
// The node writes the token to a file that only its own user can read. A command that has no token sends a random
// challenge with its request. The node refuses the request, names the file, and proves that it knows the file's
// content. The command then repeats the request with the token. The proof covers the address at which the node accepted
// the connection, so a program on another port cannot relay a node's proof to obtain the token.
package localtoken

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// FileName is the name of the token's file in a data directory.
const FileName = "local-admin.token"

const (
	challengeHeader = "Braidmq-Challenge"
	fileHeader      = "Braidmq-Token-File"
	proofHeader     = "Braidmq-Token-Proof"
)

// Token is the local token of one run of a node.
type Token struct {
	Secret string
	// Path is the absolute path of its file.
	Path string
}

// Create writes a new token in place of any that an earlier run has left. The caller must hold the directory's lock.
func Create(dir string) (*Token, error) {
	path, err := filepath.Abs(filepath.Join(dir, FileName))
	if err != nil {
		return nil, err
	}
	token := &Token{Secret: secret.New(), Path: path}
	// An old file is not reused, since its mode may have been changed.
	if err = token.Remove(); err == nil {
		err = secret.CreateFile(path, []byte(token.Secret+"\n"))
	}
	if err != nil {
		return nil, fmt.Errorf("write the local admin token: %w", err)
	}
	return token, nil
}

// Remove deletes the token's file, if it is there.
func (t *Token) Remove() error {
	if err := os.Remove(t.Path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// AddProof adds the file's path and the proof to the header of a 401 response, if r has a challenge.
func (t *Token) AddProof(header http.Header, r *http.Request) {
	challenge := r.Header.Get(challengeHeader)
	if addr, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok && challenge != "" {
		header.Set(fileHeader, url.PathEscape(t.Path))
		header.Set(proofHeader, proof(t.Secret, addr, challenge))
	}
}

func proof(token string, node net.Addr, challenge string) string {
	mac := hmac.New(sha256.New, []byte(token))
	fmt.Fprint(mac, node.String()+"\n"+challenge)
	return hex.EncodeToString(mac.Sum(nil))
}

// ErrUnusable means that a node asks for its local token, and that the token cannot be sent.
var ErrUnusable = errors.New("its local admin token cannot be used")

// Transport repeats a request with a node's local token, if a node on loopback refuses it for lack of a token. A
// request that has a token or a body is passed on unchanged.
type Transport struct{ Base *http.Transport }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Authorization") != "" || r.Body != nil {
		return t.Base.RoundTrip(r)
	}
	var node *net.TCPAddr
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { node, _ = info.Conn.RemoteAddr().(*net.TCPAddr) }}
	first, challenge := r.Clone(httptrace.WithClientTrace(r.Context(), trace)), rand.Text()
	first.Header.Set(challengeHeader, challenge)
	response, err := t.Base.RoundTrip(first)
	if err != nil || response.StatusCode != http.StatusUnauthorized || response.Header.Get(fileHeader) == "" || node == nil || !node.IP.IsLoopback() {
		return response, err
	}
	_ = response.Body.Close() // The header has all that is needed.

	token, err := provenToken(response.Header, node, challenge)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnusable, err)
	}
	second := r.Clone(r.Context())
	second.Header.Set("Authorization", "Bearer "+token)
	return t.pinnedTo(node).RoundTrip(second)
}

// provenToken returns the token in the file that a 401 response names, if the response proves that its sender knows it.
func provenToken(refusal http.Header, node net.Addr, challenge string) (string, error) {
	path, err := url.PathUnescape(refusal.Get(fileHeader))
	if err != nil || filepath.Base(path) != FileName {
		return "", errors.New("the file that it names is not a node's")
	}
	token, err := readTokenFile(path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("user %d may not read %s, so run this command as the node's user", os.Geteuid(), path)
	case err != nil:
		return "", fmt.Errorf("%w; run this command where the node runs, or give a copy of that file as --admin-token-file", err)
	case !hmac.Equal([]byte(refusal.Get(proofHeader)), []byte(proof(token, node, challenge))):
		return "", fmt.Errorf("%s is not the token of a node at this address; if the address is a proxy or a tunnel that you trust, give the node's file as --admin-token-file", path)
	}
	return token, nil
}

// readTokenFile refuses links and devices, since the server has chosen the path and is not yet trusted.
func readTokenFile(path string) (string, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a plain file", path)
	}
	content, err := textfile.Read(path, limits.MiB)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return strings.TrimSpace(string(content)), nil
}

// pinnedTo dials only the address that gave the proof, since a name such as localhost may resolve to others too.
func (t Transport) pinnedTo(node net.Addr) *http.Transport {
	pinned := t.Base.Clone()
	pinned.Proxy, pinned.DisableKeepAlives = nil, true
	pinned.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, node.String())
	}
	return pinned
}
