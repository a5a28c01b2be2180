package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// frameBuffers lends a buffer to a WebSocket for the time of one write.
var frameBuffers sync.Pool

// webSocket is a WebSocket as a stream of bytes. Each write is one message. A read that times out breaks it.
type webSocket struct {
	net.Conn
	frames *websocket.Conn
	// message is the rest of the message that is being read, or nil between messages.
	message io.Reader
	// writing is held during a write, since the library panics at concurrent ones.
	writing sync.Mutex
}

func openWebSocket(ctx context.Context, socket net.Conn, at *url.URL) (net.Conn, error) {
	dialer := websocket.Dialer{
		NetDial:      func(string, string) (net.Conn, error) { return fixedDeadlines{socket}, nil },
		Subprotocols: []string{"mqtt"}, ReadBufferSize: limits.KiB, WriteBufferSize: 2 * maxWriteBytes, WriteBufferPool: &frameBuffers,
	}
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer stop()
	frames, response, err := dialer.Dial(at.String(), nil)
	if response != nil {
		_ = response.Body.Close() // The body is in memory.
	}
	if err != nil && response != nil {
		return nil, fmt.Errorf("the server answers the request for a WebSocket with %q (is the path right?)", response.Status)
	} else if err != nil {
		return nil, fmt.Errorf("open a WebSocket: %w", err)
	}
	return &webSocket{Conn: socket, frames: frames}, nil
}

func (w *webSocket) Read(b []byte) (n int, err error) {
	for n == 0 && err == nil {
		if w.message == nil {
			_, w.message, err = w.frames.NextReader()
		} else if n, err = w.message.Read(b); errors.Is(err, io.EOF) {
			w.message, err = nil, nil
		}
	}
	if _, closed := errors.AsType[*websocket.CloseError](err); closed {
		return n, io.EOF
	}
	return n, err
}

func (w *webSocket) Write(b []byte) (int, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	if err := w.frames.WriteMessage(websocket.BinaryMessage, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// fixedDeadlines is the socket that the library gets. The library clears deadlines, which would undo those of the client.
type fixedDeadlines struct{ net.Conn }

func (fixedDeadlines) SetDeadline(time.Time) error      { return nil }
func (fixedDeadlines) SetWriteDeadline(time.Time) error { return nil }
