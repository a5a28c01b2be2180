package forward

import (
	"bufio"
	"context"
	"encoding/binary"
	"net"
	"sync"
	"time"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

// A node learns that its batches are committed by applying them, and needs their confirmations only to go on sending.
// So the leader saves writes by holding those back, up to limits at which no sender has to wait for them.
const (
	heldCommands = limits.BatchesInFlight / 2
	// heldCost is the least at which a sender ends a batch for its size.
	heldCost = limits.LeastWindowCost / 2
	holdTime = 20 * time.Millisecond
)

// received is a command that was proposed, and what it counts towards heldCost.
type received struct {
	proposal Proposal
	cost     int
}

// Serve is the leader's end of a connection. It proposes each command and confirms it, until the
// connection fails, a commit fails or ctx ends. It returns an error only for an unreadable command.
func Serve(ctx context.Context, conn net.Conn, propose Proposer) error {
	conn = peernet.CloseWith(ctx, conn)
	unconfirmed := make(chan received, limits.BatchesInFlight)
	var confirming sync.WaitGroup
	confirming.Go(func() {
		confirm(conn, unconfirmed)
		_ = conn.Close() // This stops the loop below, which then closes unconfirmed.
		for range unconfirmed {
		}
	})
	defer confirming.Wait()
	defer close(unconfirmed)

	commands := bufio.NewReader(conn)
	for {
		encoded, err := peernet.ReadFrame(commands, limits.CommandBytes)
		if err != nil {
			return nil
		}
		command, err := entry.DecodeCommand(encoded)
		if err != nil {
			return unreadable(err)
		}
		if err := check(command); err != nil {
			return err
		}
		cost := heldCost // The sender of any other command waits for its confirmation.
		if batch, ok := command.(entry.Batch); ok {
			cost = batch.Cost()
		}
		unconfirmed <- received{propose(ctx, Encoded{Head: encoded}), cost}
	}
}

// confirm writes the index of each command's commit, until a commit or a write fails, or there are no more commands.
func confirm(conn net.Conn, unconfirmed <-chan received) {
	const indexSize = 8
	var (
		held    []byte
		cost    int
		overdue <-chan time.Time
	)
	for more := true; more; {
		select {
		case <-overdue:
		case r, open := <-unconfirmed:
			if more = open; !more {
				break
			}
			index, err := r.proposal()
			if more = err == nil; !more {
				break
			}
			held, cost = binary.BigEndian.AppendUint64(held, uint64(index)), cost+r.cost
			if cost < heldCost && len(held) < heldCommands*indexSize {
				if overdue == nil {
					overdue = time.After(holdTime)
				}
				continue
			}
		}
		if write(conn, held) != nil {
			return
		}
		held, cost, overdue = held[:0], 0, nil
	}
}
