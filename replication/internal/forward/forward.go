// Package forward carries a node's commands to the Raft leader, from a Stream to Serve.
//
// Commands are pipelined, each as a 4-byte length and its encoding. The leader confirms each, in order, with the 8-byte
// index of its commit. After any failure it closes the stream, so a confirmation implies that all earlier commands of
// that stream were committed too. The confirmation of a small batch may be a little late (serve.go).
package forward

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// Timeout is how long a stream may make no progress before it is given up.
const Timeout = 10 * time.Second

// Proposer queues an encoded command for the leader's next commit. It waits while that queue is
// full. Both that wait and the Proposal's end with ctx.
type Proposer func(ctx context.Context, encoded Encoded) Proposal

// Encoded is the encoding of a command. It has two parts, so that a batch's body is first copied into its commit.
type Encoded struct{ Head, Tail []byte }

// Encode returns an encoding that may alias the command.
func Encode(command entry.Command) Encoded {
	if batch, ok := command.(entry.Batch); ok {
		return Encoded{batch.AppendHeader(make([]byte, 0, 64)), batch.Body}
	}
	return Encoded{Head: command.Append(nil)}
}

// Size is the length of both parts.
func (e Encoded) Size() int { return len(e.Head) + len(e.Tail) }

// Proposal waits until its command is committed, and returns the commit's index.
type Proposal func() (ident.Index, error)

// Stream is the sending end. One goroutine uses it, and keeps at most limits.BatchesInFlight commands unconfirmed.
type Stream struct {
	Send func(entry.Command) error

	confirmed chan ident.Index
	cancel    context.CancelFunc
	running   sync.WaitGroup
}

// Open returns a Stream that owns a connection to the leader.
func Open(conn net.Conn) *Stream {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Stream{Send: (&frameWriter{conn: conn}).send, cancel: func() { cancel(); _ = conn.Close() }}
	answers := bufio.NewReaderSize(conn, 256)
	s.confirmFrom(ctx, func() (ident.Index, error) {
		var index uint64
		err := binary.Read(answers, binary.BigEndian, &index)
		return ident.Index(index), err
	})
	return s
}

// OpenLocal returns the leader's Stream to itself, which needs no connection and fails once ctx or leadership ends. It
// passes the error of an unreadable command to refused.
func OpenLocal(ctx, leadership context.Context, propose Proposer, refused func(error)) *Stream {
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(leadership, cancel)
	proposals := make(chan Proposal, limits.BatchesInFlight)
	s := &Stream{cancel: func() { release(); cancel() }}
	s.Send = func(command entry.Command) error {
		if err := check(command); err != nil {
			refused(err)
			return err
		}
		if ctx.Err() == nil {
			proposals <- propose(ctx, Encode(command))
		}
		return ctx.Err()
	}
	s.confirmFrom(ctx, func() (ident.Index, error) {
		select {
		case proposal := <-proposals:
			return proposal()
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	})
	return s
}

// confirmFrom passes each result of next to Confirmed, until the first error.
func (s *Stream) confirmFrom(ctx context.Context, next func() (ident.Index, error)) {
	s.confirmed = make(chan ident.Index, limits.BatchesInFlight)
	s.running.Go(func() {
		defer close(s.confirmed)
		for index, err := next(); err == nil; index, err = next() {
			select {
			case s.confirmed <- index:
			case <-ctx.Done():
				return
			}
		}
	})
}

// Confirmed gives the index of each command in turn, and closes when the stream fails.
func (s *Stream) Confirmed() <-chan ident.Index { return s.confirmed }

// Close ends the stream. Unconfirmed commands may or may not be committed.
func (s *Stream) Close() {
	s.cancel()
	s.running.Wait()
}

type frameWriter struct {
	conn   net.Conn
	buffer []byte
}

func (w *frameWriter) send(command entry.Command) error {
	const lengthSize = 4
	frame := command.Append(append(w.buffer[:0], make([]byte, lengthSize)...))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthSize))
	if cap(frame) <= 2*limits.BatchBytes {
		w.buffer = frame
	}
	return write(w.conn, frame)
}

func write(conn net.Conn, data []byte) error {
	_, err := peernet.WriteChunks(conn, data, 64*limits.KiB, Timeout)
	return err
}

// check decodes all of a command. An unreadable entry in the Raft log would stop every node.
func check(command entry.Command) (err error) {
	if batch, ok := command.(entry.Batch); ok {
		err = batch.Check()
	} else {
		_, err = entry.DecodeCommand(command.Append(nil))
	}
	if err != nil {
		return unreadable(err)
	}
	return nil
}

func unreadable(cause error) error { return fmt.Errorf("refused an unreadable command: %w", cause) }
