package listen

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func connectWebSocket(t *testing.T) (net.Conn, *mqtttest.WebSocket) {
	server, client := serve(t, "ws", bind(t)).connect()
	must(t, server.SetDeadline(time.Now().Add(eventually.Timeout)))
	return server, client.(*mqtttest.WebSocket)
}

// frameHeader has a mask of zeros, which leaves the payload as it is.
func frameHeader(first byte, length uint64) string {
	return string(append(binary.BigEndian.AppendUint64([]byte{first, 0x80 | 127}, length), 0, 0, 0, 0))
}

func TestHugeFrameStreamsAndSurvivesATimeout(t *testing.T) {
	server, client := connectWebSocket(t)
	send(t, client.Conn, frameHeader(0x80|websocket.BinaryMessage, 1<<40)+"start")
	expect(t, server, "start")
	must(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
	expectTimeout(t, readByte(server))
	must(t, server.SetReadDeadline(time.Time{}))
	send(t, client.Conn, "more")
	expect(t, server, "more")
}

func TestFragmentsJoinAroundAPing(t *testing.T) {
	server, client := connectWebSocket(t)
	var pong string
	client.Frames.SetPongHandler(func(data string) error {
		pong = data
		return nil
	})
	send(t, client, "")
	send(t, client.Conn, frameHeader(websocket.BinaryMessage, 2)+"ab")
	must(t, client.Frames.WriteMessage(websocket.PingMessage, []byte("there?")))
	send(t, client.Conn, frameHeader(0x80, 2)+"cd")
	expect(t, server, "abcd")
	send(t, server, "ok")
	if expect(t, client, "ok"); pong != "there?" {
		t.Errorf("got pong %q", pong)
	}
}

func TestClientsCloseFrameIsAnsweredLast(t *testing.T) {
	server, client := connectWebSocket(t)
	must(t, client.Frames.WriteMessage(websocket.CloseMessage, nil))
	if err := readByte(server); !errors.Is(err, io.EOF) {
		t.Fatalf("got %v, want the end", err)
	}
	send(t, server, "answer")
	must(t, server.Close())
	if got, err := io.ReadAll(client); err != nil || string(got) != "answer" {
		t.Errorf("read %q and %v", got, err)
	}
}

// [MQTT-6.0.0-4]
func TestSubprotocol(t *testing.T) {
	url := "ws://" + serve(t, "ws", bind(t)).Addr().String() + "/mqtt"
	for want, offered := range map[string][]string{"mqtt": {"chat", "mqttv3.1", "mqtt"}, "mqttv3.1": {"mqttv3.1"}, "": nil} {
		client, response, err := (&websocket.Dialer{Subprotocols: offered}).Dial(url, nil)
		must(t, err)
		if got := client.Subprotocol(); got != want {
			t.Errorf("offered %q and got %q, want %q", offered, got, want)
		}
		must(t, errors.Join(response.Body.Close(), client.Close()))
	}
}

func TestPingDoesNotStopReadingWhileAWriteIsStuck(t *testing.T) {
	server, client := connectWebSocket(t)
	write := beginStuckWrite(t, server, client)
	for range 3 {
		must(t, client.Frames.WriteMessage(websocket.PingMessage, nil))
		send(t, client, "heard")
		expect(t, server, "heard")
	}
	must(t, server.Close())
	_ = write()
}

func TestBadFrameIsAnsweredWithAProtocolError(t *testing.T) {
	server, client := connectWebSocket(t)
	send(t, client.Conn, maskedFrame(finalBit|websocket.BinaryMessage, "good")+maskedFrame(finalBit, "continues nothing"))
	expect(t, server, "good")
	if _, ok := errors.AsType[*frameError](readByte(server)); !ok {
		t.Fatal("the frame was not refused")
	}
	must(t, server.Close())
	if err := readByte(client); !websocket.IsCloseError(err, websocket.CloseProtocolError) {
		t.Errorf("the client got %v", err)
	}
}

// An embedding program's hook may close a connection while its reader starts to answer a ping.
func TestCloseMayComeDuringAReadOfPings(t *testing.T) {
	f := serve(t, "ws", bind(t))
	pings := strings.Repeat(maskedFrame(finalBit|websocket.PingMessage, ""), 5000)
	for range 20 {
		server, client := f.connect()
		read := begin(t, func() error {
			_, err := io.Copy(io.Discard, server)
			return err
		})
		socket := client.(*mqtttest.WebSocket).Conn
		send(t, socket, pings)
		must(t, readByte(socket))
		must(t, begin(t, server.Close)())
		if err := read(); !errors.Is(err, net.ErrClosed) {
			t.Fatalf("the read gave %v, want a closed socket", err)
		}
	}
}
