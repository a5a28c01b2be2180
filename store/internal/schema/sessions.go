package schema

import (
	"github.com/braidmq/braidmq/internal/entry"
	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/wire"
)

// GetSession reads a session. Its Epoch is zero if the client has none.
func GetSession(db Reader, client string) (state.Session, error) {
	return get(db, textKey(tableSession, client), func(r *wire.Reader) state.Session {
		var s state.Session
		r.Flags(&s.Connected)
		for _, epoch := range [...]*ident.Epoch{&s.Born, &s.Epoch, &s.Leaving} {
			*epoch = ident.Epoch(entry.ReadStamp(r))
		}
		s.Expiry = wire.Uint[entry.Expiry](r)
		s.Left = wire.Uint[ident.CommitTime](r)
		s.Cursor = wire.Uint[ident.Position](r)
		s.Inflight = wire.List(r, entry.ReadInflight)
		return s
	})
}

// PutSession writes a session.
func PutSession(db Writer, client string, s state.Session) {
	b := wire.AppendFlags(make([]byte, 0, 80), s.Connected)
	for _, epoch := range [...]ident.Epoch{s.Born, s.Epoch, s.Leaving} {
		b = entry.AppendStamp(b, ident.Stamp(epoch))
	}
	b = wire.AppendUint(b, s.Expiry)
	b = wire.AppendUint(b, s.Left)
	b = wire.AppendUint(b, s.Cursor)
	db.Set(textKey(tableSession, client), wire.AppendList(b, s.Inflight, entry.Inflight.Append))
}

// DeleteSession removes a session, but not its subscriptions.
func DeleteSession(db Writer, client string) { db.Delete(textKey(tableSession, client)) }

func subscriptionKey(client, pattern string) []byte {
	return append(groupKey(tableSubscription, client), pattern...)
}

func readSubscription(r *wire.Reader) state.Subscription {
	return state.Subscription{Filter: entry.ReadFilter(r), Start: wire.Uint[ident.Position](r), Scan: entry.ReadScan(r)}
}

// GetSubscription reads one subscription. Its Pattern is empty if there is none.
func GetSubscription(db Reader, client, pattern string) (state.Subscription, error) {
	return get(db, subscriptionKey(client, pattern), readSubscription)
}

// Subscriptions reads a client's subscriptions, in pattern order.
func Subscriptions(db Reader, client string) ([]state.Subscription, error) {
	return all(db, groupKey(tableSubscription, client), readSubscription)
}

// PutSubscription writes one subscription.
func PutSubscription(db Writer, client string, s state.Subscription) {
	db.Set(subscriptionKey(client, s.Pattern), s.Scan.Append(wire.AppendUint(s.Append(nil), s.Start)))
}

// DeleteSubscription removes one subscription.
func DeleteSubscription(db Writer, client, pattern string) {
	db.Delete(subscriptionKey(client, pattern))
}

func connectionKey(origin ident.Incarnation, client string) []byte {
	return append(originKey(tableConnection, origin), client...)
}

// PutConnection records that origin holds the client's connection.
func PutConnection(db Writer, origin ident.Incarnation, client string) {
	db.Set(connectionKey(origin, client), present)
}

// DeleteConnection reverses PutConnection.
func DeleteConnection(db Writer, origin ident.Incarnation, client string) {
	db.Delete(connectionKey(origin, client))
}

// Connections lists the clients whose connection origin holds, in order.
func Connections(db Reader, origin ident.Incarnation) ([]string, error) {
	prefix := connectionKey(origin, "")
	var clients []string
	err := db.Scan(prefix, nil, func(key, _ []byte) bool {
		clients = append(clients, string(key[len(prefix):]))
		return true
	})
	return clients, err
}
