package schema

import (
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// GetSession reads a session. Its Epoch is zero if the client has none.
func GetSession(db Reader, client string) (state.Session, error) {
	r := borrowRow()
	defer r.release()
	return get(db, r.textKey(tableSession, client), readSession)
}

// ScanSessions visits the sessions of the clients that start with prefix and sort after after.
func ScanSessions(db Reader, prefix, after string, visit func(client string, s state.Session) bool) error {
	return scanByName(db, tableSession, prefix, after, readSession, visit)
}

func readSession(r *wire.Reader) state.Session {
	var s state.Session
	var hasServed, hasProducer, hasUser, hasReason bool
	r.Flags(&s.Connected, &s.InGroups, &s.Will.Armed, &s.Will.ReplacesDelayed, &s.SurvivesCutOff, &s.CursorReported,
		&hasServed, &s.Will.SurvivesCutOff, &hasProducer, &hasUser, &hasReason, &s.ManySubscriptions)
	if hasServed {
		s.ServedAhead = entry.ReadServedAhead(r)
	}
	if hasProducer {
		s.Producer = r.Text()
	}
	if hasUser {
		s.User = r.Text()
	}
	if hasReason {
		s.DisconnectReason = entry.ReadDisconnectReason(r)
	}
	s.FirstEpoch, s.Epoch = entry.ReadEpoch(r), entry.ReadEpoch(r)
	s.Expiry = wire.Uint[entry.Expiry](r)
	s.DisconnectedAt = wire.Uint[ident.RunTime](r)
	s.Will.Delay = wire.Uint[entry.Expiry](r)
	s.Will.Version = wire.Uint[ident.Version](r)
	s.Cursor = wire.Uint[ident.Position](r)
	s.LastID = wire.Uint[ident.PacketID](r)
	s.Inflight = wire.List(r, entry.ReadInflight)
	s.CarriedOver = readCarriedOver(r)
	return s
}

// PutSession writes a session.
func PutSession(db Writer, client string, s state.Session) {
	r := borrowRow()
	defer r.release()
	b := wire.AppendFlags(r.value[:0], s.Connected, s.InGroups, s.Will.Armed, s.Will.ReplacesDelayed, s.SurvivesCutOff, s.CursorReported,
		!s.ServedAhead.IsZero(), s.Will.SurvivesCutOff, s.Producer != "", s.User != "", s.DisconnectReason != 0, s.ManySubscriptions)
	if !s.ServedAhead.IsZero() {
		b = s.ServedAhead.Append(b)
	}
	if s.Producer != "" {
		b = wire.AppendBytes(b, s.Producer)
	}
	if s.User != "" {
		b = wire.AppendBytes(b, s.User)
	}
	if s.DisconnectReason != 0 {
		b = wire.AppendUint(b, s.DisconnectReason)
	}
	b = entry.AppendEpoch(entry.AppendEpoch(b, s.FirstEpoch), s.Epoch)
	b = wire.AppendUint(b, s.Expiry)
	b = wire.AppendUint(b, s.DisconnectedAt)
	b = wire.AppendUint(b, s.Will.Delay)
	b = wire.AppendUint(b, s.Will.Version)
	b = wire.AppendUint(b, s.Cursor)
	b = wire.AppendUint(b, s.LastID)
	db.Set(r.textKey(tableSession, client), appendCarriedOver(wire.AppendList(b, s.Inflight, entry.Inflight.Append), s.CarriedOver))
}

// DeleteSession removes a session's row, but not its rows in other tables.
func DeleteSession(db Writer, client string) { db.Delete(textKey(tableSession, client)) }

func (r *row) subscriptionKey(client, pattern string) []byte {
	return append(wire.AppendBytes(append(r.key[:0], tableSubscription), client), pattern...)
}

func readSubscription(r *wire.Reader) state.Subscription {
	s := state.Subscription{Filter: entry.ReadFilter(r), Start: wire.Uint[ident.Position](r), Scan: entry.ReadScan(r)}
	r.Flags(&s.Resumed, &s.Rebased)
	return s
}

// GetSubscription reads one subscription. Its Pattern is empty if there is none.
func GetSubscription(db Reader, client, pattern string) (state.Subscription, error) {
	r := borrowRow()
	defer r.release()
	return get(db, r.subscriptionKey(client, pattern), readSubscription)
}

// Subscriptions reads a client's subscriptions, in pattern order.
func Subscriptions(db Reader, client string) ([]state.Subscription, error) {
	r := borrowRow()
	defer r.release()
	return all(db, r.subscriptionKey(client, ""), readSubscription)
}

// Patterns lists the patterns of up to limit of a client's subscriptions, in order.
func Patterns(db Reader, client string, limit int) ([]string, error) {
	r := borrowRow()
	defer r.release()
	return suffixes(db, r.subscriptionKey(client, ""), nil, limit)
}

// SharedSubscriptions reads a client's shared subscriptions, in pattern order.
func SharedSubscriptions(db Reader, client string) ([]state.Subscription, error) {
	r := borrowRow()
	defer r.release()
	return all(db, r.subscriptionKey(client, topic.SharePrefix), readSubscription)
}

// SharedPatterns lists the patterns of a client's shared subscriptions.
func SharedPatterns(db Reader, client string) ([]string, error) {
	r := borrowRow()
	defer r.release()
	return all(db, r.subscriptionKey(client, topic.SharePrefix), func(r *wire.Reader) string { return readSubscription(r).Pattern })
}

// PutSubscription writes one subscription.
func PutSubscription(db Writer, client string, s state.Subscription) {
	r := borrowRow()
	defer r.release()
	db.Set(r.subscriptionKey(client, s.Pattern), wire.AppendFlags(s.Scan.Append(wire.AppendUint(s.Append(r.value[:0]), s.Start)), s.Resumed, s.Rebased))
}

// DeleteSubscription removes one subscription.
func DeleteSubscription(db Writer, client, pattern string) {
	r := borrowRow()
	defer r.release()
	db.Delete(r.subscriptionKey(client, pattern))
}

func (r *row) connectionKey(origin ident.Incarnation, client string) []byte {
	return append(wire.AppendWord(append(r.key[:0], tableConnection), origin), client...)
}

// PutConnection records that the client is connected to origin.
func PutConnection(db Writer, origin ident.Incarnation, client string) {
	r := borrowRow()
	defer r.release()
	db.Set(r.connectionKey(origin, client), present)
}

// DeleteConnection reverses PutConnection.
func DeleteConnection(db Writer, origin ident.Incarnation, client string) {
	r := borrowRow()
	defer r.release()
	db.Delete(r.connectionKey(origin, client))
}

// Connections lists up to limit clients that are connected to origin, in order, starting at from.
func Connections(db Reader, origin ident.Incarnation, from string, limit int) ([]string, error) {
	r := borrowRow()
	defer r.release()
	return suffixes(db, originKey(tableConnection, origin), r.connectionKey(origin, from), limit)
}

func unreleasedKey(client string, id ident.PacketID) []byte {
	return wire.AppendWord(ownerKey(tableUnreleased, client), uint64(id))
}

// IsUnreleased reports whether the client has a QoS 2 publish with this id that awaits its PUBREL.
func IsUnreleased(db Reader, client string, id ident.PacketID) (bool, error) {
	return has(db, unreleasedKey(client, id))
}

// PutUnreleased records that a QoS 2 publish awaits its PUBREL.
func PutUnreleased(db Writer, client string, id ident.PacketID) {
	db.Set(unreleasedKey(client, id), wire.AppendUint(nil, id))
}

// DeleteUnreleased reverses PutUnreleased.
func DeleteUnreleased(db Writer, client string, id ident.PacketID) {
	db.Delete(unreleasedKey(client, id))
}

// Unreleased lists the ids of the client's QoS 2 publishes that await their PUBREL, in order.
func Unreleased(db Reader, client string) ([]ident.PacketID, error) {
	return all(db, ownerKey(tableUnreleased, client), wire.Uint[ident.PacketID])
}

// GetProducer reads a producer. Its Epoch is zero if there is none.
func GetProducer(db Reader, name string) (state.Producer, error) {
	return get(db, textKey(tableProducer, name), readProducer)
}

func readProducer(r *wire.Reader) state.Producer {
	var p state.Producer
	r.Flags(&p.Connected)
	p.Client, p.Epoch, p.Instance = r.Text(), entry.ReadEpoch(r), r.Text()
	p.User, p.DisconnectedAt = r.Text(), wire.Uint[ident.RunTime](r)
	p.Written = state.LastWrite{Number: wire.Uint[ident.Number](r), Instance: r.Text()}
	return p
}

// PutProducer writes a producer.
func PutProducer(db Writer, name string, p state.Producer) {
	b := wire.AppendBytes(wire.AppendFlags(make([]byte, 0, 160), p.Connected), p.Client)
	b = wire.AppendBytes(entry.AppendEpoch(b, p.Epoch), p.Instance)
	b = wire.AppendUint(wire.AppendUint(wire.AppendBytes(b, p.User), p.DisconnectedAt), p.Written.Number)
	db.Set(textKey(tableProducer, name), wire.AppendBytes(b, p.Written.Instance))
}

// DeleteProducer reverses PutProducer.
func DeleteProducer(db Writer, name string) { db.Delete(textKey(tableProducer, name)) }

// PutWill stores a client's will.
func PutWill(db Writer, client string, will *entry.Publish) {
	r := borrowRow()
	defer r.release()
	db.Set(r.textKey(tableWill, client), entry.Entry{Op: will}.Append(r.value[:0]))
}

// GetWill reads a will that is known to be armed.
func GetWill(db Reader, client string) (*entry.Publish, error) {
	encoded, err := db.Get(textKey(tableWill, client))
	if err != nil {
		return nil, err
	}
	e, err := entry.Decode(encoded, ident.Cluster)
	will, ok := e.Op.(*entry.Publish)
	if !ok {
		return nil, errors.Join(fmt.Errorf("the will of client %q is unreadable", client), err)
	}
	return will, nil
}

// DeleteWill reverses PutWill.
func DeleteWill(db Writer, client string) { db.Delete(textKey(tableWill, client)) }

// PublishedWill records a will that the cluster has published and that an island may publish too, so that apply and
// readers can skip the second copy. It lasts as long as the cluster's copy is in the log.
type PublishedWill struct {
	// Position is the position of the cluster's copy.
	Position ident.Position
	// IslandVersion is the version of the island's copy, once that has arrived.
	IslandVersion ident.Version
}

func (w PublishedWill) isVoid(r *state.Retention) bool { return w.Position <= r.Trimmed.Position }

func publishedWillKey(of ident.Epoch) []byte {
	return entry.AppendEpoch([]byte{tablePublishedWill}, of)
}

func readPublishedWill(r *wire.Reader) PublishedWill {
	return PublishedWill{Position: wire.Uint[ident.Position](r), IslandVersion: wire.Uint[ident.Version](r)}
}

// GetPublishedWill reads the record of a connection's published will, which is zero if there is none.
func GetPublishedWill(db Reader, r *state.Retention, of ident.Epoch) (PublishedWill, error) {
	w, err := get(db, publishedWillKey(of), readPublishedWill)
	if w.isVoid(r) {
		return PublishedWill{}, err
	}
	return w, err
}

// PutPublishedWill writes the record of a connection's published will.
func PutPublishedWill(db Writer, of ident.Epoch, w PublishedWill) {
	db.Set(publishedWillKey(of), wire.AppendUint(wire.AppendUint(nil, w.Position), w.IslandVersion))
}
