package node

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/node/internal/httpapi"
)

// lastWords is how long a stopping node lets HTTP requests take to say why they end.
const lastWords = time.Second

func (n *Node) serveHTTP(doors map[service]*accept.Limiter) {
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
		Handler:           n.api.Handler(map[string]*accept.Limiter{"mqtt": doors[clients], "http": doors[admins], "cluster": doors[peers]}),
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
		web := forHTTPS(n.tlsFor(func(loaded *credentials) *tls.Config { return loaded.httpTLS }))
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
		ctx, cancel := context.WithTimeout(context.Background(), lastWords)
		defer cancel()
		_ = server.Shutdown(ctx) // Close deals with whoever is left
		return server.Close()
	})
}
