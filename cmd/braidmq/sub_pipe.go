package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"syscall"
	"time"

	"github.com/braidmq/braidmq/client"
)

const (
	// pipeBatchTime is how long a pipe's reader should need for one batch. It bounds the work that is repeated if the
	// reader dies, and lets a slow member of a group release its lanes in time.
	pipeBatchTime = 250 * time.Millisecond
	// No system call waits for a pipe to be empty, so sub polls, at intervals within these bounds.
	minPipeCheck, maxPipeCheck = 20 * time.Microsecond, 20 * time.Millisecond
)

var errReaderStopped = errors.New("the program that reads the output has stopped; the next run repeats what it may have missed")

// pipeOutput is the destination for a pipe or a socket. A message is safe once the program at the other end has read it.
type pipeOutput struct {
	out      *messagePrinter
	raw      syscall.RawConn
	isSocket bool
	// size is that of the next batch, and adapts to the reader's speed.
	size int
}

func (p *pipeOutput) batchSize() int { return p.size }

// deliver writes the batch's last message only after the others have been read. An empty pipe alone proves little,
// since most programs read ahead into a buffer that is lost if they die. But a program that reads again for the last
// message has used up its buffer.
func (p *pipeOutput) deliver(ctx context.Context, batch []*client.Delivery) error {
	began, last := time.Now(), len(batch)-1
	for _, part := range [...][]*client.Delivery{batch[:last], batch[last:]} {
		if len(part) == 0 {
			continue
		}
		if err := p.out.print(part); errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
			return errReaderStopped
		} else if err != nil {
			return err
		}
		if err := p.awaitRead(ctx); err != nil {
			return err
		}
	}
	p.resize(len(batch), time.Since(began))
	return nil
}

func (p *pipeOutput) resize(messages int, took time.Duration) {
	switch {
	case took > pipeBatchTime:
		p.size = max(int(time.Duration(messages)*pipeBatchTime/took), 1)
	case messages == p.size:
		p.size = min(2*p.size, maxBatchSize)
	}
}

// awaitRead returns nil once the reader has read all that the pipe holds now. Another process may write to the same
// pipe so that it is never empty. awaitRead therefore adds up the decreases in the unread bytes.
func (p *pipeOutput) awaitRead(ctx context.Context) error {
	var (
		began = time.Now()
		pause time.Duration
		// ours is an upper bound on the bytes from the first check that are still in the pipe.
		ours, lastUnread = math.MaxInt, 0
	)
	for {
		var (
			state pipeState
			err   error
		)
		controlErr := p.raw.Control(func(fd uintptr) { state, err = checkPipe(int(fd), p.isSocket, pause) })
		if errors.Is(err, syscall.EINTR) {
			continue
		} else if err = cmp.Or(controlErr, err); err != nil {
			return err
		}
		taken := max(lastUnread-state.unread, 0)
		ours, lastUnread = min(ours-taken, state.unread), state.unread
		switch {
		case ours <= 0 && !state.discarded:
			return nil
		case state.closed || state.discarded || ctx.Err() != nil:
			return errReaderStopped
		}
		pause = min(max(time.Since(began)/8, minPipeCheck), maxPipeCheck)
	}
}

// pipeState is what the writing end of a pipe can see.
type pipeState struct {
	// unread counts the bytes in the pipe.
	unread int
	// closed means that the reader has closed its end. discarded means that the system may then have dropped the unread
	// bytes, so an unread of zero does not prove that they were read.
	closed, discarded bool
}
