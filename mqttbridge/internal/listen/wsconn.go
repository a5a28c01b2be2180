package listen

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

// frameBytes is the most that one frame to the client holds. A usual write fits in one.
const frameBytes = 2 * limits.WriteBytes

var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

// wsConn is a WebSocket as a stream of bytes. It does not read through gorilla/websocket, whose
// connection holds a buffer, and is broken by a read that times out or may not wait.
type wsConn struct {
	net.Conn
	// reading is held during a read, which may add to ponging, and while Close waits for that.
	reading sync.Mutex
	frames  frameDecoder
	// closeCode is what the close frame will say, if the client has made a mistake.
	closeCode atomic.Int32

	// pong is the data of the latest ping that has no answer yet. A goroutine sends it, so that reading never waits for a write.
	pong    atomic.Pointer[[]byte]
	ponging sync.WaitGroup

	// writing is held during a write. After writeErr nothing is written, since a frame may be incomplete.
	writing  sync.Mutex
	writeErr error
}

func newWSConn(socket net.Conn) *wsConn {
	_ = socket.SetDeadline(time.Time{}) // If this fails, so will the first read.
	return &wsConn{Conn: socket}
}

// Read ignores where messages end, since packets need not end there [MQTT-6.0.0-2]. A close
// frame gives io.EOF. It is answered by CloseWrite, so that the answers to earlier packets go first.
func (c *wsConn) Read(p []byte) (n int, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	for n == 0 && err == nil && len(p) > 0 {
		if c.frames.err != nil {
			return 0, c.frames.err
		}
		n, err = c.Conn.Read(p)
		n = c.frames.decode(p[:n], c.answerPing)
		if mistake, ok := errors.AsType[*frameError](c.frames.err); ok {
			c.closeCode.Store(int32(mistake.closeCode))
		}
	}
	return n, err
}

func (c *wsConn) answerPing(data []byte) {
	if c.pong.Swap(&data) == nil {
		c.ponging.Go(func() { _, _ = c.Write(nil) }) // A lost pong does not stop reading.
	}
}

func (c *wsConn) Write(p []byte) (written int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if pong := c.pong.Swap(nil); pong != nil {
		c.writeFrame(websocket.PongMessage, *pong)
	}
	for written < len(p) && c.writeErr == nil {
		payload := p[written:min(written+frameBytes, len(p))]
		if c.writeFrame(websocket.BinaryMessage, payload); c.writeErr == nil {
			written += len(payload)
		}
	}
	return written, c.writeErr
}

// writeFrame needs the lock, and leaves its result in writeErr.
func (c *wsConn) writeFrame(opcode byte, payload []byte) {
	if c.writeErr != nil {
		return
	}
	buffer := frameBuffers.Get().(*[]byte)
	defer frameBuffers.Put(buffer)
	*buffer = appendFrame((*buffer)[:0], opcode, payload)
	_, c.writeErr = c.Conn.Write(*buffer)
}

func (c *wsConn) NetConn() net.Conn { return c.Conn }

func (c *wsConn) CloseWrite() error {
	code, text := int(c.closeCode.Load()), ""
	switch code {
	case 0:
		code = websocket.CloseNormalClosure
	case websocket.CloseUnsupportedData:
		text = "MQTT needs binary frames"
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.writeFrame(websocket.CloseMessage, websocket.FormatCloseMessage(code, text)); c.writeErr != nil {
		return c.writeErr
	}
	c.writeErr = websocket.ErrCloseSent
	return nil
}

func (c *wsConn) Close() error {
	err := closeAfter(c.Conn, c.CloseWrite)
	c.reading.Lock()
	defer c.reading.Unlock()
	c.ponging.Wait()
	return err
}
