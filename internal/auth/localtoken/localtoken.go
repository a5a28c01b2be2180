// Package localtoken implements the admin token that a node generates for itself, and the way in which a command on the
// same machine finds it. Token is the node's side, and Transport is the command's.
//
// The node writes the token to a file that only its own user can read. A command that has no token sends a random
// challenge with its request. The node refuses the request, names the file, and proves that it knows the file's
// content. The command then repeats the request with the token. The proof covers the address at which the node accepted
// the connection, so a program on another port cannot relay a node's proof to obtain the token.
package localtoken

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"github.com/braidmq/braidmq/internal/auth/secret"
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
