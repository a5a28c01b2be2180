// Package forward is the stream that carries a node's commands to the leader.
// Commands are pipelined, and the leader answers each, in order, with the index
// that it was committed at. It answers any failure by closing the stream, so a
// confirmed command implies that all before it were committed too.
package forward

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/link"
)

const (
	// Patience is how long a stream may make no progress before it is given up.
	Patience = 10 * time.Second
	// stride is how much must be written within Patience, so that a slow link
	// still carries a large command.
	stride = 64 * limits.KiB
)

// Stream is a node's end.
type Stream struct {
	conn      net.Conn
	confirmed chan ident.Index
	closed    chan struct{}
	reading   sync.WaitGroup
	frame     []byte
}

// Open takes over a connection to the leader.
func Open(conn net.Conn) *Stream {
	s := &Stream{conn: conn, confirmed: make(chan ident.Index, limits.BatchesInFlight), closed: make(chan struct{})}
	s.reading.Go(func() {
		defer close(s.confirmed)
		answers := bufio.NewReaderSize(conn, 256)
		for {
			var index uint64
			if binary.Read(answers, binary.BigEndian, &index) != nil {
				return
			}
			select {
			case s.confirmed <- ident.Index(index):
			case <-s.closed:
				return
			}
		}
	})
	return s
}

// Send sends a command.
func (s *Stream) Send(command entry.Command) error {
	const lengthSize = 4
	frame := command.Append(append(s.frame[:0], make([]byte, lengthSize)...))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthSize))
	if cap(frame) <= 2*limits.BatchBytes {
		s.frame = frame
	}
	for part := range slices.Chunk(frame, stride) {
		if err := s.conn.SetWriteDeadline(time.Now().Add(Patience)); err != nil {
			return err
		}
		if _, err := s.conn.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// Confirmed gives the index of each command in turn, and closes when the stream fails.
func (s *Stream) Confirmed() <-chan ident.Index { return s.confirmed }

// Close ends the stream. Unconfirmed commands may or may not be committed.
func (s *Stream) Close() {
	close(s.closed)
	_ = s.conn.Close()
	s.reading.Wait()
}

// Proposal waits until a command is committed.
type Proposal func() (ident.Index, error)

// Serve is the leader's end. It hands each sound command to propose, until the
// stream fails. Its error is that of a command which it refused.
func Serve(conn net.Conn, propose func(encoded []byte) Proposal) error {
	proposals := make(chan Proposal, limits.BatchesInFlight)
	var answering sync.WaitGroup
	answering.Go(func() {
		for proposal := range proposals {
			index, err := proposal()
			if err != nil || conn.SetWriteDeadline(time.Now().Add(Patience)) != nil ||
				binary.Write(conn, binary.BigEndian, uint64(index)) != nil {
				break
			}
		}
		_ = conn.Close() // stops the reader, which then closes proposals
		for range proposals {
		}
	})
	defer answering.Wait()
	defer close(proposals)

	commands := bufio.NewReader(conn)
	for {
		encoded, err := link.ReadFrame(commands, limits.CommandBytes)
		if err != nil {
			return nil
		}
		command, err := entry.DecodeCommand(encoded)
		if batch, ok := command.(entry.Batch); ok && err == nil {
			err = batch.Check()
		}
		if err != nil {
			return fmt.Errorf("refused an unreadable command: %w", err)
		}
		proposals <- propose(encoded)
	}
}
