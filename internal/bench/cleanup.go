package bench

import (
	"context"
	"encoding/binary"
)

// deleteBatch is how many retained values are deleted with one write.
const deleteBatch = 1024

// cleanUp removes what the run has left on the broker, and records what it could not remove in time. The sessions go
// first, or the deletions of retained values would be queued for them.
func (r *run) cleanUp(ctx context.Context, result *Result) {
	r.phase.Store(Cleaning)
	ctx, cancel := context.WithTimeout(ctx, r.Cleanup)
	defer cancel()
	r.forEach(len(r.clients), func(i int) bool {
		if c := r.clients[i]; c.hasSession && r.connectClean(ctx, c) {
			c.close()
			c.hasSession = false
			r.removed.Add(1)
		}
		return ctx.Err() == nil
	})
	for _, c := range r.clients {
		if c.hasSession {
			result.SessionsLeft++
		}
	}
	if r.Retain {
		result.RetainedLeft = r.deleteRetained(ctx)
	}
}

// connectClean connects c to the first node that answers. Its clean session ends any that the broker had for it.
func (r *run) connectClean(ctx context.Context, c *client) bool {
	c.clean, c.filters = true, nil
	for tries := len(r.routes); tries > 0 && ctx.Err() == nil; tries-- {
		if c.open(ctx) == nil {
			return true
		}
		c.node++
	}
	return false
}

// deleteRetained publishes an empty retained message to each topic that was written, and returns how many remain.
func (r *run) deleteRetained(ctx context.Context) (left uint64) {
	for _, p := range r.pubs {
		left += p.template.topicsAfter(p.sent)
	}
	c := r.publisherClient(0)
	if left == 0 || !r.connectClean(ctx, &c) {
		return left
	}
	defer c.close()
	var batch []byte
	var queued uint64
	for _, p := range r.pubs {
		for seq := range p.template.topicsAfter(p.sent) {
			queued++
			id := binary.BigEndian.AppendUint16(nil, uint16(queued))
			batch = append(batch, c.version.publishPacket(p.template.topic(seq), flagQoS1|flagRetain, id, nil, nil)...)
			if queued < min(deleteBatch, uint64(c.receiveMax), left) {
				continue
			}
			if c.write(batch) != nil || c.awaitPubacks(queued) != nil {
				return left
			}
			r.removed.Add(queued)
			batch, queued, left = batch[:0], 0, left-queued
		}
	}
	return left
}

func (c *conn) awaitPubacks(count uint64) error {
	for count > 0 {
		p, ok, err := c.next()
		if ok {
			_, err = p.acknowledged()
			count--
		} else if err == nil {
			err = c.fill()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
