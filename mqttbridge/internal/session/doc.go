// Package session decides what one connected client is sent next. It is a state machine that does no I/O and reads no
// clock. Package conn drives it, and package source carries out the reads that it asks for.
//
// # The model
//
// A session has no queue, so an offline one costs nothing per message. It is its subscriptions, a cursor into the
// cluster's log, and a window of deliveries in flight. Every message that it was owed at or below the cursor is either
// acknowledged or in the window.
//
//   - A stream is a cursor and the messages that have been fetched beyond it: live from the hub, or from the store
//     when the stream is behind. A session has its own stream, and one for each shared group. They take turns.
//   - A scan is the retained values or the replay that a new subscription is owed. The own stream pauses at the
//     position where the subscription was made, sends the scan, and goes on.
//   - A lane is one of the 256 parts of a shared group's backlog. Apply grants each lane to one member at a time.
//   - A progress is the entry that commits the cursor, the window, the scans and the lanes, so that any node can resume
//     the session. A packet that relies on such state is held until its progress is applied.
//
// # Where to read
//
// A resume starts at [New] and goes on in [Session.Next] (next.go). That sends again what was in flight, and then takes
// messages from the streams (stream.go, scan.go, group.go), asking for reads on the way (reads.go). The client's answers
// empty the window (acknowledge.go), and progress.go reports the result. A first reading can skip commit.go (clients
// that commit), memory.go (large payloads and stalled clients), idle.go (quiet clients) and island*.go.
//
// # The caller's duties
//
//  1. Pass each event of the connection to Handle, before feeding any message that was logged after it.
//  2. Give FeedLive what the hub has dispatched, for each stream that NeedsInput.
//  3. Call Next until it returns Wait, and carry out each step before any other call.
//  4. Append a Progress when Urgency asks, BeforeSubscribe ahead of each subscribe, and LastProgress at the end.
//
// The methods for groups, commits, memory and islands each say when they must be called.
package session
