package node

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/node/internal/httpapi"
)

// httpShutdownGrace is how long a stopping node lets HTTP requests take to send their error responses.
const httpShutdownGrace = time.Second

func (n *Node) serveHTTP(limiters map[service]*accept.Limiter) {
	c, logger := n.config, n.config.Logger
	n.api = httpapi.New(httpapi.Config{
		Store:             n.store,
		Replicator:        n.replicator,
		Bridge:            n.bridge,
		LocalAck:          c.Ack == AckLocal,
		LogSize:           c.OriginLogSize,
		Retention:         c.retention(),
		MaxBody:           c.MaxPacketSize,
		Topics:            c.topicLimit(),
		Ready:             n.ready,
		LocalToken:        n.localToken,
		Reload:            n.Reload,
		TokensAfterReload: n.tokensAfterReload,
		Logger:            logger,
	})
	n.api.SetTokens(n.adminTokens())

	var serving sync.WaitGroup
	server := &http.Server{
		Handler:           n.api.Handler(map[string]*accept.Limiter{"mqtt": limiters[clients], "http": limiters[admins], "cluster": limiters[peers]}),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    limits.HeaderBytes,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		ConnContext:       httpapi.WithSocket,
		// Server.Close does not wait for its connections' goroutines.
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				serving.Add(1)
			case http.StateClosed, http.StateHijacked:
				serving.Done()
			default:
			}
		},
	}
	listeners := []net.Listener{n.listeners["http"]}
	if bound := n.listeners["https"]; bound != nil {
		web := restrictForHTTPS(n.reloadableTLS(func(loaded *credentials) *tls.Config { return loaded.httpTLS }))
		listeners = append(listeners, httpsListener{accept.Watched(bound), web, accept.NewHandshakeLog(logger, "")})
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
		ctx, cancel := context.WithTimeout(context.Background(), httpShutdownGrace)
		defer cancel()
		_ = server.Shutdown(ctx) // Close ends the connections that remain.
		return server.Close()
	})
}

const plainHTTPRefusal = "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks HTTPS: put https:// before its address.\n"

// httpsListener replaces tls.NewListener, with which net/http would run all handshakes at once. Here they queue
// with the other TLS handshakes of the service.
type httpsListener struct {
	net.Listener
	config   *tls.Config
	failures *accept.HandshakeLog
}

func (l httpsListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	secure, handshake := accept.TLSServer(socket, l.config)
	return httpsConn{secure, sync.OnceValue(func() error {
		err := handshake()
		if err != nil {
			l.failures.Failed(socket, err)
		}
		if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
			_, _ = io.WriteString(socket, plainHTTPRefusal) // The client may be gone already.
		}
		return err
	})}, nil
}

// httpsConn runs the TLS handshake in its first Read, so the server's ReadHeaderTimeout also bounds the handshake.
type httpsConn struct {
	net.Conn
	handshake func() error
}

func (c httpsConn) Read(p []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c httpsConn) CloseWrite() error { return accept.CloseWrite(c.Conn) }
func (c httpsConn) NetConn() net.Conn { return c.Conn }
