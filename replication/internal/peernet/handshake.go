package peernet

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	magic = "BRAIDMQ\n"
	// wrongKeyReply is sent in plain text to a caller that lacks this node's key, or has a key when this node has none.
	wrongKeyReply = "OTHERKEY"
	// tlsHandshake is the first two bytes of a TLS handshake.
	tlsHandshake = "\x16\x03"
	protocol     = 1
	// maxMessageBytes bounds a handshake or a control message.
	maxMessageBytes = 256 * limits.KiB
)

// Errors of a handshake. Their texts follow the peer's address in a message.
var (
	ErrOtherNode  = errors.New("another node answers at that address")
	errNotBraid   = errors.New("it is not a BraidMQ cluster port")
	errNotServing = errors.New("it is still starting")
)

// OtherClusterError means that the called node belongs to another cluster, whose generation is Generation.
type OtherClusterError struct{ Generation, wanted ident.Generation }

func (e OtherClusterError) Error() string {
	return fmt.Sprintf("it belongs to another cluster (generation %s, not %s)", e.Generation, e.wanted)
}

// clientHello opens a connection. It follows magic, as a frame of JSON.
type clientHello struct {
	Protocol   int              `json:"protocol"`
	Purpose    Purpose          `json:"purpose"`
	Generation ident.Generation `json:"generation"`
	From       member.Peer      `json:"from"`
	To         member.ID        `json:"to"`
}

// serverHello answers a clientHello in the same format. Serving is false if the purpose has no handler yet.
type serverHello struct {
	Protocol   int              `json:"protocol"`
	Generation ident.Generation `json:"generation"`
	From       member.Peer      `json:"from"`
	Serving    bool             `json:"serving"`
}

// checkHandshake decides whether a connection may go on. Both sides run it on the same messages, so they agree.
func checkHandshake(client clientHello, server serverHello) error {
	switch {
	case client.Protocol != server.Protocol:
		return fmt.Errorf("the nodes speak cluster protocols %d and %d", client.Protocol, server.Protocol)
	case client.Generation != server.Generation && client.Generation != 0 && server.Generation != 0:
		return OtherClusterError{Generation: server.Generation, wanted: client.Generation}
	case client.To != "" && client.To != server.From.ID:
		return ErrOtherNode
	case !server.Serving, (client.Purpose == Raft || client.Purpose == Forward) && (client.Generation == 0 || server.Generation == 0):
		return errNotServing
	}
	return nil
}

func writeHello[T clientHello | serverHello](w io.Writer, hello T) error {
	buf := bytes.NewBufferString(magic)
	if err := WriteJSON(buf, hello); err != nil {
		return err
	}
	_, err := buf.WriteTo(w)
	return err
}

func readHello[T clientHello | serverHello](r io.Reader, hello *T) error {
	start := make([]byte, len(magic))
	if _, err := io.ReadFull(r, start); err != nil {
		return fmt.Errorf("no handshake (is it a cluster port?): %w", err)
	}
	if string(start) == wrongKeyReply || bytes.HasPrefix(start, []byte(tlsHandshake)) {
		return ErrOtherKey
	} else if string(start) != magic {
		return errNotBraid
	}
	return ReadJSON(r, hello)
}

// WriteFrame writes the length of data and then data, in one write.
func WriteFrame(w io.Writer, data []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

// WriteChunks writes data, and fails if one chunk takes longer than timeout. One deadline for the whole
// would be too short for a large write on a slow link.
func WriteChunks(conn net.Conn, data []byte, chunkBytes int, timeout time.Duration) (written int, _ error) {
	for chunk := range slices.Chunk(data, chunkBytes) {
		if err := conn.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
			return written, err
		}
		n, err := conn.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// ReadFrame reads one frame and nothing after it.
func ReadFrame(r io.Reader, maxBytes int) ([]byte, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if int64(length) > int64(maxBytes) {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", length, maxBytes)
	}
	data := make([]byte, length)
	_, err := io.ReadFull(r, data)
	return data, err
}

// WriteJSON writes v as one frame.
func WriteJSON[T any](w io.Writer, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return WriteFrame(w, data)
}

// ReadJSON reads a frame that WriteJSON has written.
func ReadJSON[T any](r io.Reader, v *T) error {
	data, err := ReadFrame(r, maxMessageBytes)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}
