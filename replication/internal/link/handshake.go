package link

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	magic = "BRAIDMQ\n"
	// wrongKeyReply answers a caller that lacks the key, or has one where this node has none.
	wrongKeyReply = "OTHERKEY"
	// tlsHandshake is how TLS starts.
	tlsHandshake = "\x16\x03"
	protocol     = 1
	// maxMessageBytes bounds a handshake or a control message.
	maxMessageBytes = 256 * limits.KiB
)

// Why a handshake fails.
var (
	ErrOtherNode  = errors.New("another node answers at that address")
	errNotBraid   = errors.New("it is not a BraidMQ cluster port")
	errNotServing = errors.New("it is still starting")
)

// OtherClusterError is ErrOtherCluster, with the generation of the node that was called.
type OtherClusterError struct{ Generation, wanted ident.Generation }

func (e OtherClusterError) Error() string {
	return fmt.Sprintf("it belongs to another cluster (generation %s, not %s)", e.Generation, e.wanted)
}

type clientHello struct {
	Protocol   int              `json:"protocol"`
	Purpose    Purpose          `json:"purpose"`
	Generation ident.Generation `json:"generation"`
	From       member.Peer      `json:"from"`
	To         member.ID        `json:"to"`
}

type serverHello struct {
	Protocol   int              `json:"protocol"`
	Generation ident.Generation `json:"generation"`
	From       member.Peer      `json:"from"`
	Serving    bool             `json:"serving"`
}

// checkHandshake is run by both sides, so both come to the same answer.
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

// WriteFrame writes data behind its length, in one write.
func WriteFrame(w io.Writer, data []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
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

// ReadJSON reverses WriteJSON.
func ReadJSON[T any](r io.Reader, v *T) error {
	data, err := ReadFrame(r, maxMessageBytes)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}
