package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

// lineBreaks leaves runs of plain spaces alone, which may be part of a quoted name.
var lineBreaks = regexp.MustCompile(` *[\t-\r\x{85}\p{Zl}\p{Zp}][\t-\r ]*`)

// errorLine is a command's last words. It adds what to do about the system's errors, which any file can give.
func errorLine(err error) string {
	line := quoteIfUnsafe(lineBreaks.ReplaceAllString(strings.TrimSpace(err.Error()), " "))
	switch _, isSocket := errors.AsType[*net.OpError](err); {
	case isSocket:
	case errors.Is(err, fs.ErrPermission):
		line += fmt.Sprintf(": give user %d access to it, or choose another path", os.Geteuid())
	case errors.Is(err, syscall.EROFS):
		line += ": choose a path that can be written, such as a volume"
	}
	return line
}

// explainNoAnswer words a request to addr that got no answer from a node's API.
func explainNoAnswer(addr string, err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err // the route is of no help
	}
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	refusal, isRefusal := errors.AsType[*api.Refusal](err)
	switch {
	case errors.Is(err, api.ErrUnauthorized):
		return fmt.Errorf("%s says that %w: give the node's --admin-token-file", addr, api.ErrUnauthorized)
	case errors.Is(err, localtoken.ErrUnusable):
		return fmt.Errorf("%s needs a token, and %w", addr, err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing listens at %s: is a node running? Start one with braidmq serve, or give its --http address", addr)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%s hung up without an answer: give --http the node's HTTP port (8080 by default), not its MQTT or cluster port", addr)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s did not answer in time: the node may still be starting, or --http may be wrong", addr)
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%s has no TLS: give the node's --https address, or leave out https:// and --tls-ca-file", addr)
	case isUntrusted:
		return fmt.Errorf("cannot trust %s (give its issuer with --tls-ca-file, and a name that the certificate has with --http): %w", addr, err)
	case isRefusal && refusal.Status == http.StatusBadRequest:
		return fmt.Errorf("%s answers with status 400: if that is the node's --https address, put https:// before it", addr)
	}
	return fmt.Errorf("cannot ask %s (is a node running, with this --http address?): %w", addr, err)
}
