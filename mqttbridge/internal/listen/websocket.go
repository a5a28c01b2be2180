package listen

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/braidmq/braidmq/internal/auth/weborigin"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// handshakeWait is how long a client has to send its request, TLS included.
	handshakeWait = 10 * time.Second
	// headerBytes is large enough for a browser's cookies.
	headerBytes = 64 * limits.KiB
)

// WebSocket serves MQTT at any path, to web pages from the allowed origins and to clients that are not browsers.
// Closing the listener leaves the connections that Accept has returned open.
func WebSocket(inner net.Listener, origins weborigin.Policy, logger *slog.Logger) net.Listener {
	l := &wsListener{
		Listener: inner,
		origins:  origins,
		logger:   logger,
		upgrader: websocket.Upgrader{
			Subprotocols: []string{"mqtt", "mqttv3.1"},
			CheckOrigin:  func(*http.Request) bool { return true }, // ServeHTTP has checked it.
			// The library only makes the handshake. With a pool it allocates no buffer for its own writes.
			WriteBufferPool: new(sync.Pool),
		},
		upgraded: make(chan net.Conn),
		closed:   make(chan struct{}),
	}
	l.server = &http.Server{
		Handler:        l,
		ReadTimeout:    handshakeWait,
		WriteTimeout:   handshakeWait,
		MaxHeaderBytes: headerBytes,
		ErrorLog:       slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		ConnState:      l.trackConn,
	}
	// A refused client must not keep its socket by asking again.
	l.server.SetKeepAlivesEnabled(false)
	l.serving.Go(func() {
		defer close(l.closed)
		_ = l.server.Serve(inner) // It fails only once inner is closed.
	})
	return l
}

type wsListener struct {
	net.Listener
	origins  weborigin.Policy
	logger   *slog.Logger
	upgrader websocket.Upgrader
	server   *http.Server

	upgraded chan net.Conn
	closed   chan struct{}
	serving  sync.WaitGroup
}

// trackConn counts the server's connections, so that Close can wait for their goroutines, which Server.Close does not.
// ServeHTTP ends the count of a hijacked connection.
func (l *wsListener) trackConn(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		l.serving.Add(1)
	case http.StateClosed:
		l.serving.Done()
	default:
	}
}

func (l *wsListener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if origin := r.Header.Get("Origin"); !l.origins.Allows(origin, r.Host) {
		refusal := fmt.Sprintf("pages from %.200q may not connect: allow that origin with --ws-origins", origin)
		// A browser hides the response from its page, so the reason is logged too.
		l.logger.Warn("refused a WebSocket", "from", r.RemoteAddr, "cause", refusal)
		http.Error(w, refusal, http.StatusForbidden)
		return
	}
	recorder := &hijackRecorder{ResponseWriter: w}
	_, err := l.upgrader.Upgrade(recorder, r, nil)
	if recorder.socket != nil {
		defer l.serving.Done()
	}
	if err != nil {
		l.logger.Debug("a WebSocket handshake failed", "from", r.RemoteAddr, "error", err)
		return
	}
	c := newWSConn(recorder.socket)
	select {
	case l.upgraded <- c:
	case <-l.closed:
		_ = c.Close()
	}
}

// hijackRecorder keeps the socket that the upgrade hijacks, and gives the library a noWriteDeadline in its place.
type hijackRecorder struct {
	http.ResponseWriter
	socket net.Conn
}

func (r *hijackRecorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	socket, buffers, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	r.socket = socket
	_ = socket.SetWriteDeadline(time.Now().Add(handshakeWait)) // If this fails, so will the response.
	return noWriteDeadline{socket}, buffers, nil
}

func (l *wsListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.upgraded:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *wsListener) Close() error {
	defer l.serving.Wait()
	return l.server.Close()
}
