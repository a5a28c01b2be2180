package textfile

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
)

// PEM returns all of a file's blocks. It fails if one is damaged, which package pem would silently skip.
func PEM(text string) (blocks []*pem.Block, _ error) {
	normal := normalize(text)
	for block, rest := pem.Decode(normal); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if len(blocks) != max(bytes.Count(normal, []byte("-----BEGIN")), bytes.Count(normal, []byte("-----END"))) {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	return blocks, nil
}

// normalize returns text with LF line ends, and without blank lines, comments or the spaces around lines.
func normalize(text string) []byte {
	var normal []byte
	for _, line := range Lines(text) {
		normal = append(append(normal, line...), '\n')
	}
	return normal
}

// KeyPair loads the files of --tls-cert and --tls-key. It returns one certificate, or nil if both paths are empty.
func KeyPair(certPath, keyPath string) ([]tls.Certificate, error) {
	switch {
	case certPath == "" && keyPath == "":
		return nil, nil
	case keyPath == "":
		return nil, errors.New("--tls-cert needs --tls-key, the file with the certificate's private key")
	case certPath == "":
		return nil, errors.New("--tls-key needs --tls-cert, the file with the key's certificate")
	}
	checkPEM := func(text string) ([]byte, error) {
		_, err := PEM(text)
		return normalize(text), err
	}
	cert, certErr := Load("tls-cert", certPath, checkPEM)
	key, keyErr := Load("tls-key", keyPath, checkPEM)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert %s and --tls-key %s must be a certificate and its unencrypted key, in PEM: %w", certPath, keyPath, err)
	}
	return []tls.Certificate{pair}, nil
}
