package listen

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	// pumpBytes is how much of a message is held at once, however long it is.
	pumpBytes = 4 * limits.KiB
	// pongWait is how long a pong may wait behind a blocked write. Reading stands still meanwhile.
	pongWait = time.Second
)

var errTextFrame = errors.New("the client sent a WebSocket text frame, and MQTT needs binary frames")

// wsConn is a WebSocket as a stream of bytes. A read that times out would break the WebSocket. So a goroutine pumps it
// into a pipe without a deadline, and the read deadline is set on the pipe.
type wsConn struct {
	net.Conn
	ws *websocket.Conn

	pipe    net.Conn
	pumping sync.WaitGroup
	// pumpErr is why the pump has stopped. It is set before the pipe is closed.
	pumpErr error
	sawText atomic.Bool

	// writing is held during a write, since the library panics at concurrent ones.
	writing sync.Mutex
}

func newWSConn(socket net.Conn, ws *websocket.Conn) *wsConn {
	_ = socket.SetDeadline(time.Time{}) // If this fails, so will the pump.
	out, in := net.Pipe()
	c := &wsConn{Conn: socket, ws: ws, pipe: out}
	// A close frame is answered by CloseWrite, so that the answers to earlier packets go first.
	ws.SetCloseHandler(func(int, string) error { return nil })
	ws.SetPingHandler(func(data string) error {
		_ = ws.WriteControl(websocket.PongMessage, []byte(data), time.Now().Add(pongWait)) // A lost pong does not stop reading.
		return nil
	})
	c.pumping.Go(func() {
		defer in.Close()
		c.pumpErr = c.pump(in)
	})
	return c
}

// pump copies the messages into the pipe. It ignores where they end, since packets need not end there [MQTT-6.0.0-2].
func (c *wsConn) pump(pipe io.Writer) error {
	buffer := make([]byte, pumpBytes)
	for {
		kind, message, err := c.ws.NextReader()
		if err == nil && kind != websocket.BinaryMessage { // [MQTT-6.0.0-1]
			c.sawText.Store(true)
			return errTextFrame
		}
		if err == nil {
			_, err = io.CopyBuffer(pipe, message, buffer)
		}
		if _, left := errors.AsType[*websocket.CloseError](err); left {
			return io.EOF
		} else if err != nil {
			return err
		}
	}
}

func (c *wsConn) Read(p []byte) (int, error) {
	n, err := c.pipe.Read(p)
	if errors.Is(err, io.EOF) {
		err = c.pumpErr
	}
	return n, err
}

func (c *wsConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	err := c.ws.WriteMessage(websocket.BinaryMessage, p)
	// The library keeps only the text of a timeout.
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return 0, os.ErrDeadlineExceeded
	} else if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *wsConn) NetConn() net.Conn { return c.Conn }

func (c *wsConn) CloseWrite() error {
	reason := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	if c.sawText.Load() {
		reason = websocket.FormatCloseMessage(websocket.CloseUnsupportedData, "MQTT needs binary frames")
	}
	return c.ws.WriteControl(websocket.CloseMessage, reason, time.Time{})
}

func (c *wsConn) Close() error {
	defer c.pumping.Wait()
	_ = c.pipe.Close() // Closing a pipe cannot fail.
	return closeAfter(c.Conn, c.CloseWrite)
}

func (c *wsConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *wsConn) SetReadDeadline(t time.Time) error {
	_ = c.pipe.SetReadDeadline(t) // It fails only on a closed pipe, where no read waits.
	return nil
}
