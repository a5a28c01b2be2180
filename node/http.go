package node

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/accept"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/node/internal/httpapi"
)

// lastWords is how long a stopping node lets HTTP requests take to say why they end.
const lastWords = time.Second

func (n *Node) serveHTTP(handler http.Handler, logger *slog.Logger) {
	var serving sync.WaitGroup
	handshakes := accept.NewHandshakeLog(logger, "")
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    limits.HeaderBytes,
		ErrorLog:          log.New(serverLog{logger}, "", 0),
		ConnContext:       httpapi.WithSocket,
		// Server.Close does not wait for its connections' goroutines.
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				serving.Add(1)
			case http.StateClosed, http.StateHijacked:
				// A second Handshake only returns the outcome of the first.
				if secure, ok := conn.(*tls.Conn); ok {
					if err := secure.Handshake(); err != nil {
						handshakes.Failed(conn, err)
					}
				}
				serving.Done()
			default:
			}
		},
	}
	listeners := []net.Listener{n.listeners["http"]}
	if bound := n.listeners["https"]; bound != nil {
		web := forHTTPS(n.tlsFor(func(c *credentials) *tls.Config { return c.httpTLS }))
		listeners = append(listeners, tls.NewListener(accept.Watched(bound), web))
	}
	for _, listener := range listeners {
		serving.Go(func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				logger.Error("the HTTP server has stopped", "error", err)
			}
		})
	}
	n.closers = append(n.closers, func() error {
		defer serving.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), lastWords)
		defer cancel()
		_ = server.Shutdown(ctx) // Close deals with whoever is left
		return server.Close()
	})
}

// serverLog takes the HTTP server's complaints. Those of TLS handshakes have no limit on their rate,
// so they are left to the HandshakeLog.
type serverLog struct{ logger *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	level := slog.LevelWarn
	if bytes.HasPrefix(line, []byte("http: TLS handshake error")) {
		level = slog.LevelDebug
	}
	l.logger.Log(context.Background(), level, string(bytes.TrimSpace(line)))
	return len(line), nil
}

// forHTTPS rules out old versions of TLS, and HTTP/2, whose streams would get past the limit on
// sockets. A configuration that is chosen for one client replaces the whole, so it needs the same.
func forHTTPS(config *tls.Config) *tls.Config {
	if config = config.Clone(); config == nil {
		return nil
	}
	config.NextProtos, config.MinVersion = nil, max(config.MinVersion, tls.VersionTLS12)
	if choose := config.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			return forHTTPS(chosen), err
		}
	}
	return config
}
