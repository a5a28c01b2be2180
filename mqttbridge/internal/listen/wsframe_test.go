package listen

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
)

// maskedFrame returns a frame of a client's, with its length in the shortest form.
func maskedFrame(first byte, payload string) string {
	frame := appendFrame(nil, 0, []byte(payload))
	header, key := frame[:len(frame)-len(payload)], []byte{1, 2, 4, 8}
	header[0], header[1] = first, header[1]|maskBit
	frame = slices.Concat(header, key)
	for i := range len(payload) {
		frame = append(frame, payload[i]^key[i%len(key)])
	}
	return string(frame)
}

// decoded is what a stream of frames comes to.
type decoded struct {
	payload, pings string
	// stopped is set if the stream has a mistake or a close frame, and closed if it has a valid close frame.
	stopped, closed bool
}

func decodeInPieces(stream []byte, size int) (result decoded) {
	var d frameDecoder
	for piece := range slices.Chunk(bytes.Clone(stream), size) {
		n := d.decode(piece, func(data []byte) { result.pings += string(data) + ";" })
		result.payload += string(piece[:n])
	}
	result.stopped, result.closed = d.err != nil, errors.Is(d.err, io.EOF)
	return result
}

// recording is a connection whose client has sent a stream and waits. It serves as its own hijacked response.
type recording struct {
	net.Conn
	http.ResponseWriter
	stream io.Reader
}

var errStreamEnds = errors.New("the stream ends")

func (r recording) Read(p []byte) (int, error) {
	if n, _ := r.stream.Read(p); n > 0 {
		return n, nil
	}
	return 0, errStreamEnds
}

func (recording) Write(p []byte) (int, error)      { return len(p), nil }
func (recording) SetDeadline(time.Time) error      { return nil }
func (recording) SetWriteDeadline(time.Time) error { return nil }

func (r recording) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return r, bufio.NewReadWriter(bufio.NewReader(r), bufio.NewWriter(r)), nil
}

func decodeWithGorilla(t *testing.T, stream []byte) (result decoded) {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	request.Header = http.Header{
		"Connection": {"upgrade"}, "Upgrade": {"websocket"},
		"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="},
	}
	ws, err := new(websocket.Upgrader).Upgrade(recording{ResponseWriter: httptest.NewRecorder(), stream: bytes.NewReader(stream)}, request, nil)
	must(t, err)
	ws.SetPingHandler(func(data string) error {
		result.pings += data + ";"
		return nil
	})
	for {
		kind, message, err := ws.NextReader()
		if kind == websocket.BinaryMessage {
			var payload []byte
			payload, err = io.ReadAll(message)
			result.payload += string(payload)
		}
		if err != nil || kind != websocket.BinaryMessage {
			result.stopped = !errors.Is(err, errStreamEnds)
			_, result.closed = errors.AsType[*websocket.CloseError](err)
			return result
		}
	}
}

func FuzzFramesDecodeAsGorillaReadsThem(f *testing.F) {
	const binary, final = websocket.BinaryMessage, finalBit
	whole := maskedFrame(final|binary, "a whole message")
	for _, stream := range []string{
		maskedFrame(final|binary, strings.Repeat("0123456", 20)) + maskedFrame(final|binary, ""),
		maskedFrame(binary, "ab") + maskedFrame(final|websocket.PingMessage, "there?") + maskedFrame(0, "cde") + maskedFrame(final, "f"),
		maskedFrame(final|websocket.PingMessage, "") + maskedFrame(final|websocket.PongMessage, "unasked"),
		frameHeader(final|binary, 3) + "abc",
		maskedFrame(final|websocket.CloseMessage, "\x03\xe8bye"),
		maskedFrame(final|websocket.CloseMessage, ""),
		maskedFrame(final|websocket.CloseMessage, "\x0f\xa0an application's status"),
		maskedFrame(final|websocket.CloseMessage, "\x03\xeda status that is never sent"),
		maskedFrame(final|websocket.CloseMessage, "\x03\xe8not UTF-8 \xff"),
		maskedFrame(final|websocket.TextMessage, "text"),
		maskedFrame(final, "continues nothing"),
		maskedFrame(binary, "unfinished"),
		maskedFrame(final|0x40|binary, "compressed"),
		maskedFrame(final|3, "unknown"),
		maskedFrame(websocket.PingMessage, "fragment"),
		maskedFrame(final|websocket.PingMessage, strings.Repeat("x", maxShortLength+1)),
		frameHeader(final|binary, 1<<63),
		string(appendFrame(nil, binary, []byte("no mask"))),
	} {
		f.Add([]byte(whole+stream+whole), uint8(2))
	}
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		// The padding completes a header that is cut short, since the two do not find its mistakes at the same byte.
		stream = append(slices.Clip(stream), make([]byte, maxHeaderBytes)...)
		want := decodeWithGorilla(t, stream)
		for _, size := range []int{1, 1 + int(size), len(stream)} {
			if got := decodeInPieces(stream, size); got != want {
				t.Errorf("in pieces of %d bytes: got %+v, want %+v", size, got, want)
			}
		}
	})
}
