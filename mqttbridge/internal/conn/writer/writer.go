// Package writer owns a connection's session, and all that is sent from the CONNACK on: answers first, then deliveries.
// Package session decides what to send. This package feeds it from the hub and the store, carries out its steps, and
// appends its progress to the origin log. Start at New and Run. The way of a message to its subscriber is in deliver.go.
package writer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/env"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/input"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/pending"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/throttle"
	"github.com/braidmq/braidmq/mqttbridge/internal/conn/worker"
	"github.com/braidmq/braidmq/mqttbridge/internal/hub"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
	"github.com/braidmq/braidmq/mqttbridge/internal/source"
	"github.com/braidmq/braidmq/mqttbridge/internal/sys"
)

// buffers lets an idle connection hold no output buffer.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Shared is what only the writers of a node share.
type Shared struct {
	// Sys samples the $SYS topics, and SysEvery is the time between their updates.
	Sys      *sys.Sampler
	SysEvery time.Duration
	// Replays has a slot for each connection that is replaying.
	Replays throttle.Slots

	spareWork sync.Pool
	// delayQueues has a *delayQueue for each time.Duration.
	delayQueues sync.Map
}

// Parts is what the connect hands over to a Writer.
type Parts struct {
	Conn    *env.Conn
	Shared  *Shared
	Wakeup  *worker.Wakeup
	Inbox   *hub.Inbox
	Queue   *pending.Queue
	Encoder codec.Writer
}

// Writer is safe for concurrent use. Its unexported methods need its lock unless they say otherwise.
type Writer struct {
	Parts
	node *env.Node
	// running counts Run, until it has sent the last packet, and any progress that waits for its turn.
	running sync.WaitGroup

	// mu is not held during a write, so the session can append progress, hand over lanes and end while its client does not read.
	mu      sync.Mutex
	session *session.Session
	source  source.Source
	// work is nil while the writer is idle. See lock.
	*work
	// After writeFailed nothing more is written.
	writeFailed, finished bool
	// stalls counts the client's stalls.
	stalls uint32
	// meteredInflight is the connection's part of the meter of deliveries in flight.
	meteredInflight int

	reads    readState
	progress progressState
	replays  replayState
	island   islandState
	// sys is nil unless the client subscribes to $SYS.
	sys *sys.Feed
	// self is how delayed calls refer to the writer. It is nil until the first.
	self *atomic.Pointer[Writer]
}

// output is what the next flush writes.
type output struct {
	bytes  []byte
	pooled *[]byte
	// answered is the weight of the client's packets that bytes has the answers to.
	answered    int
	hasDelivery bool
}

func (o *output) takeBuffer() {
	if o.pooled == nil {
		o.pooled = buffers.Get().(*[]byte)
		o.bytes = append((*o.pooled)[:0], o.bytes...)
	}
}

// New resumes the session that events[0], a state.Connected, describes. The CONNACK is sent when Run is called.
func New(parts Parts, settings session.Connection, connack codec.Connack, events []state.SessionEvent) *Writer {
	node, connected := parts.Conn.Node, events[0].Change.(state.Connected)
	w := &Writer{Parts: parts, node: node}
	w.Wakeup.Job = w.Run
	w.running.Add(1)
	w.lock() // The steps below may start timers.
	defer w.unlock()

	w.Inbox.Resume(connected)
	w.source = source.Source{Cluster: node.Store, CarriedThrough: connected.Trimmed}
	if settings.Persistent {
		w.source.CarriedThrough = math.MaxUint64
	}
	settings.Since, settings.Sites, settings.Dropped = events[0].At, w.source.Site, &node.Meters.Dropped
	w.session = session.New(settings, connected.Session, connected.Subscriptions)
	w.out.takeBuffer()
	w.out.bytes = w.Encoder.Connack(w.out.bytes, connack)
	w.subscribeSys(connected.Subscriptions, (*sys.Feed).Resume)
	w.island.untoldLosses = connected.Session.CarriedOver.Lost - connack.Lost
	w.handleEvents(events[1:])
	w.island.acceptedConnect = w.source.Fork != nil
	return w
}

// Run sends until nothing is left to do. The connect calls it once, and the Wakeup whenever there is new work.
func (w *Writer) Run() {
	for {
		w.Wakeup.Reset()
		if w.Conn.Ctx.Err() != nil {
			w.sendLastPackets()
			w.running.Done()
			return
		}
		endTurn := w.awaitBroadcastTurn()
		more := w.fillAndFlush()
		endTurn()
		if !more && w.Wakeup.TrySleep() {
			return
		}
	}
}

// fillAndFlush takes the lock, and reports whether more is to do.
func (w *Writer) fillAndFlush() (more bool) {
	w.lock()
	defer w.unlock()
	more = w.fill()
	w.flush()
	return more
}

// fill puts answers and then deliveries in the output, and reports whether more is to do.
func (w *Writer) fill() (more bool) {
	w.takeWork()
	if w.Conn.Ctx.Err() == nil && !w.writeFailed && !w.session.AwaitsRebase() {
		var err error
		// A read may fail because its fork was closed. The inbox then has the event that ends the island.
		if more, err = w.deliver(); err != nil && (w.source.Fork == nil || w.source.Fork == w.node.Hub.Fork()) {
			w.failRead(err)
		}
	}
	if w.session.WindowAwaitsQuorum() {
		w.Conn.End(errWindowAwaitsQuorum)
	}
	if pattern := w.session.DeniedGroup(); pattern != "" {
		w.Conn.End(env.GroupForbidden(pattern))
	}
	w.stall.writerIdle = !more && !w.reads.waiting
	w.updateReplaySlot()
	w.scheduleProgress()
	return more
}

// takeWork handles what is in the queue and in the inbox. It delivers nothing.
func (w *Writer) takeWork() {
	w.out.takeBuffer()
	w.batch, w.stall.writerIdle = w.Queue.Take(w.batch), false
	for _, answer := range w.batch.Answers {
		w.sendAck(answer)
	}
	for range w.batch.Pings {
		w.out.bytes = w.Encoder.Pingresp(w.out.bytes)
	}
	if len(w.batch.Acks) > 0 {
		w.endStall()
	}
	unknown := 0
	for _, ack := range w.batch.Acks {
		switch result := w.session.Acknowledge(ack); {
		case result == session.WrongType:
			w.Conn.End(codec.WithReason(packets.ErrProtocolViolation, fmt.Sprintf(
				"a %s cannot answer delivery %d: QoS 1 takes a PUBACK, and QoS 2 a PUBREC and then a PUBCOMP",
				strings.ToUpper(packets.PacketNames[byte(ack.Kind)]), ack.ID)))
		case result == session.UnknownID && ack.Kind == session.Pubrec && ack.Code < packets.ErrUnspecifiedError.Code:
			// A client that got no PUBREL would never free the id.
			w.sendAck(session.Ack{Kind: session.Pubrel, ID: ack.ID, Code: packets.ErrPacketIdentifierNotFound.Code})
			unknown++
		}
	}
	w.out.answered += len(w.batch.Answers) + w.batch.Pings + unknown
	w.Queue.Release(len(w.batch.Acks) - unknown)
	w.takeInbox()
}

func (w *Writer) sendAck(ack session.Ack) { w.out.bytes = w.Encoder.Ack(w.out.bytes, ack) }

// flush writes the output to the socket. On an island, a SUBACK and all behind it wait until a progress has moved
// the subscription back to the base. A crash before that would let it start later than its client was told.
func (w *Writer) flush() {
	if w.session.AwaitsRebase() && !w.finished {
		return
	}
	out := w.out
	w.out = output{}
	w.node.Meters.Out.Packets.Add(w.Encoder.TakeCount())
	if w.large != nil {
		w.writeWithLarge(out.bytes)
	} else {
		w.write(out.bytes, out.hasDelivery)
	}
	w.updateStallTimer()
	w.Queue.Release(out.answered)
	if out.pooled != nil && cap(out.bytes) <= 4*limits.WriteBytes {
		*out.pooled = out.bytes
		buffers.Put(out.pooled)
	}
}

// write unlocks the writer while it waits for the socket.
func (w *Writer) write(b []byte, isDelivery bool) {
	if len(b) == 0 || w.writeFailed {
		return
	}
	stallsBefore := w.stalls
	w.startStallTimer(isDelivery)
	w.writingSince = time.Now()
	w.mu.Unlock()
	n, err := w.Conn.Socket.Write(b)
	w.node.Meters.Out.Bytes.Add(n)
	w.mu.Lock()
	w.writingSince, w.writeFailed = time.Time{}, err != nil
	// Only the write that stalled ends a stall. A PINGRESP may go through at once to a client that acknowledges nothing.
	if w.stalls != stallsBefore {
		w.endStall()
	}
}

// sendLastPackets takes the lock, and sends the outstanding answers and any DISCONNECT. It waits a
// while for those answers, because the client repeats a publish that is logged and not acknowledged.
func (w *Writer) sendLastPackets() {
	for timeout := time.After(input.Linger / 2); timeout != nil; {
		w.fillAndFlush()
		if w.Queue.IsEmpty() {
			break
		}
		select {
		case <-w.Wakeup.Raised():
		case <-timeout:
			timeout = nil
		}
	}
	if code, ok := errors.AsType[packets.Code](context.Cause(w.Conn.Ctx)); ok {
		w.lock()
		w.out.bytes = w.Encoder.Disconnect(w.out.bytes, code)
		w.flush()
		w.unlock()
	}
	_ = accept.CloseWrite(w.Conn.Socket) // The client may be gone already.
}

// Wait follows Finish, and returns when the writer has stopped.
func (w *Writer) Wait() { w.running.Wait() }
