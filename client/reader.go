package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/braidmq/braidmq/client/internal/link"
	"github.com/braidmq/braidmq/client/internal/reading"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/extension"
)

// Reader receives every message that matches its filters. The cluster keeps each message until the program commits it.
// Commit every message sooner or later: Read blocks while 8,192 are uncommitted. A Reader is safe for concurrent use.
//
// The Reader replaces a broken connection by itself. Outside a group no message is returned twice, and commits that were
// under way complete. In a group, a broken connection also ends the Reader's grants. Messages may then go to another
// member and, if the Reader has hooks, uncommitted messages are returned again.
type Reader struct {
	driver    driver
	config    ReaderConfig
	clientID  string
	hooksDone chan struct{}

	// start is set by the only SUBACK, before NewReader returns.
	start string
	// machine and the fields after it are guarded by the driver's lock.
	machine *reading.Machine[*Delivery]
	// maxCommitItems is how many messages and lanes fit into one commit request on this connection.
	maxCommitItems int
	// generation identifies the cluster's history. The tokens that start hooks return must belong to it.
	generation ident.Generation
	// closeCtx is the context of the first call to Close.
	closeCtx context.Context
}

// NewReader returns once the cluster has the subscription, so the Reader will receive whatever is published from then
// on. ctx limits only that wait. The caller must close the Reader.
func NewReader(ctx context.Context, config ReaderConfig) (*Reader, error) {
	l, err := config.Cluster.newLink()
	if err = cmp.Or(err, config.check()); err != nil {
		return nil, err
	}
	config.Filters = slices.Compact(slices.Sorted(slices.Values(config.Filters)))
	if config.OnStart != nil && config.Group == "" {
		from, err := config.OnStart(ctx, Grant{})
		if err = cmp.Or(err, checkText("the starting point", from)); err != nil {
			return nil, fmt.Errorf("the start hook: %w", err)
		}
		if from != "" {
			config.From, config.Last, config.Reset = from, 0, true
		}
	}
	r := &Reader{driver: driver{link: l}, config: config, clientID: config.clientID(), hooksDone: make(chan struct{})}
	machineConfig := reading.Config{Reset: config.Reset || r.isTemporary(), HasHooks: config.OnStart != nil || config.OnStop != nil}
	if config.Group != "" {
		machineConfig.Group = config.sessionFilters()[0]
	}
	r.machine = reading.New[*Delivery](machineConfig)
	if err := checkReplay(ctx, config); err != nil {
		r.machine.Fail(err)
		r.runHooks()
		return nil, err
	}
	r.driver.start(readerHandler{r}, r.machine.Fail, r.machine.Err)
	go r.runHooks()
	err = r.driver.await(ctx, func() (bool, error) { return r.machine.IsSubscribed(), r.machine.Err() })
	if err != nil {
		r.driver.cancel(err)
		<-r.driver.linkDone
		<-r.hooksDone
		return nil, r.withUnreportedLoss(err)
	}
	return r, nil
}

// checkReplay tries the replay of a Reset in a temporary session first, so that a refusal leaves the named one intact.
func checkReplay(ctx context.Context, c ReaderConfig) error {
	if c.Session == "" || !c.Reset || !c.replays() {
		return nil
	}
	probe, err := NewReader(ctx, ReaderConfig{Cluster: c.Cluster, Filters: c.Filters, From: c.From, Last: c.Last, BufferBytes: 1})
	if err != nil {
		return err
	}
	return probe.Close(ctx)
}

// isTemporary reports whether the session should be deleted at Close, because no later Reader can use it.
func (r *Reader) isTemporary() bool { return r.config.Session == "" && r.config.Group == "" }

// Start returns a value for [ReaderConfig.From] that starts where this Reader started. It is for a program that stores
// its own position and has no token yet. It is empty in a group, and for a session that was resumed.
func (r *Reader) Start() string { return r.start }

// Read waits for the next message. Messages come in the order of the log, with two exceptions: a replay has its own
// order, and a group keeps the order only within each lane.
func (r *Reader) Read(ctx context.Context) (*Delivery, error) {
	batch, err := r.ReadBatch(ctx, 1)
	if err != nil {
		return nil, err
	}
	return batch[0], nil
}

// ReadBatch waits until there is a message, and returns up to limit of the messages that have arrived.
func (r *Reader) ReadBatch(ctx context.Context, limit int) (batch []*Delivery, err error) {
	if limit < 1 {
		return nil, errors.New("a batch needs room for one message")
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	err = r.driver.await(ctx, func() (bool, error) {
		if err := r.readErr(); err != nil {
			return false, err
		}
		for len(batch) < limit {
			item := r.machine.Read()
			if item == nil {
				break
			}
			item.Message.item, item.Message.GrantNumber = item, uint64(r.machine.GrantOf(item))
			batch = append(batch, item.Message)
		}
		return len(batch) > 0, nil
	})
	return batch, err
}

func (r *Reader) readErr() error {
	if lost := r.machine.TakeLost(); lost > 0 {
		return &LostError{Count: lost}
	}
	if r.machine.Err() == nil && r.machine.Closing() {
		return ErrClosed
	}
	return r.machine.Err()
}

// Commit tells the cluster that the program has finished with these messages, and returns nil once a quorum has
// recorded that. It accepts any messages that this Reader has returned, in any order, and commits no others. If ctx
// ends first, the commit continues in the background; call Commit again to wait for it. In a group it returns a
// [MovedError] for messages whose lanes have gone to another member.
func (r *Reader) Commit(ctx context.Context, deliveries ...*Delivery) error {
	if slices.ContainsFunc(deliveries, func(d *Delivery) bool { return d == nil || d.reader != r }) {
		return errors.New("a Reader commits only the messages that it has handed out")
	}
	items := make([]*reading.Item[*Delivery], len(deliveries))
	r.driver.update(func() {
		for i, d := range deliveries {
			items[i] = r.machine.Commit(d.item)
		}
	})
	var moved []*Delivery
	next := 0
	err := r.driver.await(ctx, func() (bool, error) {
		for ; next < len(items); next++ {
			state := items[next].State()
			if state == reading.Abandoned && r.machine.Err() == nil {
				moved = append(moved, deliveries[next])
			} else if state != reading.Committed {
				return false, r.machine.Err()
			}
		}
		return true, nil
	})
	if err == nil && len(moved) > 0 {
		return &MovedError{Deliveries: moved}
	}
	return err
}

// Close stops returning messages, runs the stop hooks, waits for the commits under way, and disconnects. The cluster
// keeps the uncommitted messages for the next Reader. If ctx ends first, Close gives up on those commits and returns an
// error, but it still waits for a running hook. It also returns a [LostError] that Read has not yet returned.
func (r *Reader) Close(ctx context.Context) (err error) {
	r.driver.update(func() {
		if r.closeCtx == nil {
			r.closeCtx = ctx
			r.machine.Close(stopDeadline())
		}
	})
	gaveUp := r.driver.await(ctx, func() (bool, error) { return r.machine.Drained(), nil })
	r.driver.disconnect(ctx)
	<-r.hooksDone
	r.driver.update(func() { err = r.machine.Err() })
	switch {
	case !errors.Is(err, ErrClosed):
	case gaveUp != nil:
		err = fmt.Errorf("closed before all commits were confirmed: %w", gaveUp)
	default:
		err = nil
	}
	return r.withUnreportedLoss(err)
}

// withUnreportedLoss adds to err the LostError that Read has not returned, if there is one. The cluster reports a loss
// only once, so the next Reader of the session or group would not learn of it.
func (r *Reader) withUnreportedLoss(err error) error {
	var lost uint64
	r.driver.update(func() { lost = r.machine.TakeLost() })
	if lost > 0 && !r.isTemporary() {
		return errors.Join(err, &LostError{Count: lost})
	}
	return err
}

// readerHandler is a Reader's [link.Handler]. It translates between packets and the Reader's state machine.
type readerHandler struct{ *Reader }

func (r readerHandler) ConnectPacket(context.Context) (*packets.Connect, error) {
	connect := &packets.Connect{ClientID: r.clientID, Properties: r.config.connectProperties()}
	err := r.driver.handleEvent(func() { connect.CleanStart = r.machine.CleanStart() })
	return connect, err
}

func (r readerHandler) Connected(connack *packets.Connack) error {
	var generation ident.Generation
	if generation.UnmarshalText([]byte(userProperty(connack.Properties, extension.Generation))) != nil {
		return errNotBraid
	}
	// The session must have no filter that the config lacks. The Reader could only discard such a filter's messages,
	// which would lose them.
	filters, present := r.config.sessionFilters(), 0
	for _, u := range connack.Properties.User {
		if u.Key != extension.Filter {
			continue
		}
		if _, wanted := slices.BinarySearch(filters, u.Value); !wanted {
			return fmt.Errorf("session %.80q also reads %.80q: add that filter, or use another session", r.clientID, u.Value)
		}
		present++
	}
	// A session that lacks the filters counts as new. An attempt whose CONNACK was lost can leave one behind.
	resumed := connack.SessionPresent && present == len(filters)
	// A request takes at most these bytes for its fixed fields, each escaped letter of the group, and each range or
	// release.
	const fixed, perLetter, perItem = 96, 6, 48
	capacity := min(packetLimit(connack), limits.CommitBytes) - fixed - perLetter*len(filters[0])
	return r.driver.handleEvent(func() {
		resumed = resumed && generation == r.generation // a restored cluster has other messages at the same positions
		r.driver.connected, r.generation, r.maxCommitItems = true, generation, max(capacity/perItem, 1)
		r.machine.Connected(resumed, parseNumber(userProperty(connack.Properties, extension.Lost)))
	})
}

func (r readerHandler) Receive(packet packets.Packet) error {
	switch p := packet.(type) {
	case *packets.Suback:
		if i := slices.IndexFunc(p.Reasons, func(code byte) bool { return code >= packets.SubackUnspecifiederror }); i >= 0 {
			return &RefusedError{Code: p.Reasons[i], Reason: cmp.Or(p.Properties.ReasonString, p.Reason(i))}
		}
		return r.driver.handleEvent(func() {
			r.start = userProperty(p.Properties, extension.From)
			r.machine.Subscribed()
		})
	case *packets.Puback:
		return r.driver.handlePuback(p, r.machine.Confirmed)
	case *packets.Publish:
		if p.QoS == 0 {
			return r.handleNotice(p)
		}
		d, err := r.decodeDelivery(p)
		if err != nil {
			return err
		}
		return r.driver.handleEvent(func() { r.machine.Deliver(d) })
	}
	return fmt.Errorf("%w: it sent a Reader a %T", errNotBraid, packet)
}

func (r *Reader) decodeDelivery(p *packets.Publish) (reading.Delivery[*Delivery], error) {
	d := &Delivery{reader: r, Message: Message{
		Topic: p.Topic, Payload: p.Payload, Retain: p.Retain,
		ContentType: p.Properties.ContentType, ResponseTopic: p.Properties.ResponseTopic, CorrelationData: p.Properties.CorrelationData,
	}}
	if left := p.Properties.MessageExpiry; left != nil {
		d.Expiry = time.Duration(max(*left, 1)) * time.Second
	}
	tagged := reading.Delivery[*Delivery]{Message: d, ID: ident.PacketID(p.PacketID), Lane: reading.SessionLane}
	for _, u := range p.Properties.User {
		switch u.Key {
		case extension.Token:
			d.Token = u.Value
		case extension.Version:
			d.Version = u.Value
		case extension.Origin:
			d.Origin = u.Value
		case extension.Late:
			d.Late = true
		case extension.Replay:
			d.Replayed = true
		case extension.Seq:
			d.Seq = parseNumber(u.Value)
		case extension.Delivery:
			tagged.Serial = extension.Serial(parseNumber(u.Value))
		case extension.Position:
			tagged.Position = ident.Position(parseNumber(u.Value))
		case extension.Lane:
			d.Lane = int(ident.Lane(parseNumber(u.Value)))
			tagged.Lane = reading.Lane(d.Lane)
		default:
			if !strings.HasPrefix(u.Key, extension.Prefix) {
				d.Properties = append(d.Properties, Property(u))
			}
		}
	}
	if tagged.Serial == 0 || tagged.Position == 0 {
		return tagged, fmt.Errorf("%w: a delivery has no serial or position", errNotBraid)
	}
	return tagged, nil
}

// handleNotice passes a notice of grants to the machine. It ignores other notices, which a later release may add.
func (r readerHandler) handleNotice(p *packets.Publish) error {
	if p.Topic != extension.GrantTopic {
		return nil
	}
	var notice extension.GrantNotice
	if err := json.Unmarshal(p.Payload, &notice); err != nil {
		return fmt.Errorf("%w: %w", errNotBraid, err)
	}
	return r.driver.handleEvent(func() { r.machine.SetGrants(notice.Grants, stopDeadline()) })
}

func (r readerHandler) Received() { r.driver.handleReceived() }

func (r readerHandler) Send(out *link.Output) (sent bool) {
	r.driver.mu.Lock()
	if r.driver.disconnecting {
		r.driver.mu.Unlock()
		disconnect := &packets.Disconnect{Properties: new(packets.Properties)}
		if r.isTemporary() {
			disconnect.Properties.SessionExpiryInterval = new(uint32(0))
		}
		out.Packet(disconnect)
		return true
	}
	subscribeID, subscribes := r.machine.NextSubscribe()
	pubacks := r.machine.TakePubacks()
	requestID, request, requests := r.machine.NextRequest(r.maxCommitItems)
	r.driver.mu.Unlock()

	if subscribes {
		subscribe := r.config.subscribePacket()
		subscribe.PacketID = uint16(subscribeID)
		out.Packet(subscribe)
	}
	for _, id := range pubacks {
		out.Puback(id)
	}
	if requests {
		out.Publish(&packets.Publish{Topic: extension.CommitTopic, PacketID: uint16(requestID), Payload: request.Encode()})
	}
	return subscribes || len(pubacks) > 0 || requests
}

func (r readerHandler) Disconnected(cause error) error {
	// Only a delayed CONNECT of this Reader can take over a random client id, so the Reader then just reconnects.
	if link.IsTakenOver(cause) && r.config.Session != "" {
		return ErrTakenOver
	}
	return r.driver.handleDisconnect(r.machine.Disconnected)
}
