// Package history records what the clients of a chaos run saw, and checks that against docs/guarantees.md and
// docs/islands.md. The check does no I/O and reads no clock. Start reading at History, and then Check.
package history

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Time is measured from the start of the run. Zero means never.
type Time = time.Duration

// History is the record of one run on one cluster.
type History struct {
	// Local says that the nodes ran under --ack local.
	Local bool
	// Length is how long the faults went on.
	Length          time.Duration
	Nodes           []string
	Faults          []Fault
	Publishers      []*Publisher
	Subscribers     []*Subscriber
	WillConnections []WillConnection
	Readings        []Reading
	Digests         []Digest
	// Log and Wills come from a replay at the end. Log has the publishers' messages, and Wills the wills.
	Log   []Entry
	Wills []ID
	// ClientErrors are the violations that a client could detect by itself, such as a missing session.
	ClientErrors []string
}

// Fault is one fault or load that was injected.
type Fault struct {
	Kind, Detail string
	// Nodes are the nodes whose process or links it touched.
	Nodes []string
	// Recovered is when the cluster was next seen healthy.
	Began, Ended, Recovered Time
	// Wiped means that the nodes lost their disks. They had shipped all that they accepted before Began.
	Wiped bool
}

func (f Fault) String() string {
	return fmt.Sprintf("%8.2fs to %8.2fs, healthy at %8.2fs: %s %s", f.Began.Seconds(), f.Ended.Seconds(), f.Recovered.Seconds(), f.Kind, f.Detail)
}

// ID names a message.
type ID struct {
	Sender string
	// N counts the sender's messages from 0.
	N int32
	// Copy is the number of the connection that sent a plain QoS 1 message, so each resend has an ID of its own.
	// Otherwise a duplicate made by the cluster could pass for a resend by the client.
	Copy int32
}

func (id ID) String() string { return fmt.Sprintf("%s %d %d", id.Sender, id.N, id.Copy) }

// LargeSender is the prefix of the names of publishers that send large messages.
const LargeSender = "large-"

// Payload returns the ID as text. For a large message it appends 300 KiB to 9.4 MiB of random bytes that are derived
// from the ID, so that ParseID notices if any byte is lost, moved or taken from another message.
func (id ID) Payload() string {
	if !strings.HasPrefix(id.Sender, LargeSender) {
		return id.String()
	}
	sizes := [...]int{300, 2400, 600, 9600, 1200, 4800}
	rest := make([]byte, sizes[int(uint16(id.N))%len(sizes)]*limits.KiB)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(id.String()))).Read(rest) // It cannot fail.
	return id.String() + "\n" + string(rest)
}

// ParseID reads what Payload wrote. Anything else becomes an ID that nobody has sent.
func ParseID(payload string) (id ID) {
	if _, err := fmt.Sscan(payload, &id.Sender, &id.N, &id.Copy); err != nil || id.Payload() != payload {
		return ID{Sender: fmt.Sprintf("%.60q", payload)}
	}
	id.Sender = unique.Make(id.Sender).Value()
	return id
}

// Publisher is a client that sends its messages in order, and resends each until it is acknowledged.
type Publisher struct {
	Name string
	// Once means that its messages must be logged exactly once, because it uses QoS 2 or is a numbered producer.
	Once bool
	// Occasional means that the publisher sends only during some faults.
	Occasional bool
	// Sent counts the publisher's messages.
	Sent int32
	Acks []Ack
}

// Ack is a PUBACK or a PUBREC.
type Ack struct {
	ID ID
	// Node sent the acknowledgement at At, on a connection that was made at Connected.
	Node          string
	Connected, At Time
}

// Subscriber is a persistent session that must receive every logged message under Prefix.
type Subscriber struct {
	Name, Prefix string
	// Group names its shared group, if any. Each message must then reach one of the group's members.
	Group string
	// Occasional means that the subscriber is mostly offline, and may receive nothing.
	Occasional bool
	Deliveries []Delivery
}

// Delivery is a message that a client handed to its program.
type Delivery struct {
	ID         ID
	Connection int32
	QoS        ident.QoS
	At         Time
}

// Entry is a message in the log.
type Entry struct {
	ID             ID
	Topic, Version string
	// Retained means that the message became its topic's value.
	Retained, Late bool
}

// RecordPrefix is the prefix of the topics to which every write is retained.
const RecordPrefix = "record/"

func (e Entry) isRecord() bool { return strings.HasPrefix(e.Topic, RecordPrefix) }

// Reading is a topic's retained value as read from one node. Version is empty if there was no value.
type Reading struct {
	Node string
	// Two readings of a node with the same Run come from the same process.
	Run            int
	Topic, Version string
	Value          ID
	At             Time
	// Final marks the readings that were made after the last write.
	Final bool
}

// WillConnection is one connection with a will. No other connection uses the will's topic.
type WillConnection struct {
	Will ID
	Node string
	// Reconnects says that the device connects again under the same client id.
	Reconnects bool
	// Accepted means that the device got its CONNACK, and Disconnected that it sent a DISCONNECT.
	Accepted, Disconnected bool
	Began, Ended           Time
	// Confirmed is a time by which the DISCONNECT was committed: a quorum had a later entry of the same node.
	Confirmed Time
}

// Digest is one answer of /v1/digest.
type Digest struct {
	Node  string
	Index ident.Index
	Hash  string
	Final bool
}

// faultTouched reports whether a fault touched the node between two times.
func (h *History) faultTouched(node string, from, to Time) bool {
	return slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return slices.Contains(f.Nodes, node) && f.Began <= to && from <= f.Recovered
	})
}

// wipedUnshipped reports whether a wipe may have destroyed the only copy of a write. The node acknowledged that write
// at answered, on a connection that was made at connected.
func (h *History) wipedUnshipped(node string, connected, answered Time) bool {
	return h.Local && slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.Wiped && slices.Contains(f.Nodes, node) && connected <= f.Ended && f.Began <= answered
	})
}

// Print writes one line for each recorded event, so that grep can follow a message.
func (h *History) Print(to io.Writer) error {
	w := bufio.NewWriter(to)
	printAll(w, "fault", h.Faults)
	printAll(w, "client error", h.ClientErrors)
	for _, p := range h.Publishers {
		printAll(w, "ack", p.Acks)
	}
	for _, s := range h.Subscribers {
		printAll(w, "delivery to "+s.Name, s.Deliveries)
	}
	printAll(w, "log", h.Log)
	printAll(w, "connection with a will", h.WillConnections)
	printAll(w, "will", h.Wills)
	printAll(w, "reading", h.Readings)
	printAll(w, "digest", h.Digests)
	return w.Flush()
}

func printAll[T any](w io.Writer, label string, items []T) {
	for i, item := range items {
		fmt.Fprintf(w, "%s #%d %+v\n", label, i, item)
	}
}
