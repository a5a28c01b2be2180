// Package history is what the clients of a chaos run saw, and the check of that
// against docs/guarantees.md and docs/islands.md. The check does no I/O and reads no clock.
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

// Time is since the start of the run. Zero means never.
type Time = time.Duration

// History is one run on one cluster.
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
	// Log is the replay of the publishers' topics at the end, and Wills that of the wills.
	Log   []Entry
	Wills []ID
	// ClientErrors are what a client could tell by itself, such as a session that was gone.
	ClientErrors []string
}

// Fault is one thing that was done to the cluster.
type Fault struct {
	Kind, Detail string
	// Nodes are those whose process or links it touched.
	Nodes []string
	// Recovered is when the cluster was next seen whole.
	Began, Ended, Recovered Time
	// Wiped says that the nodes lost their disks. At Began they had shipped all that they had taken.
	Wiped bool
}

func (f Fault) String() string {
	return fmt.Sprintf("%8.2fs to %8.2fs, whole at %8.2fs: %s %s", f.Began.Seconds(), f.Ended.Seconds(), f.Recovered.Seconds(), f.Kind, f.Detail)
}

// ID names a message.
type ID struct {
	Sender string
	// N counts the sender's messages from 0.
	N int32
	// Copy tells apart the times that a plain QoS 1 message was sent: it is the number
	// of the connection. Without it, a client's repeat would excuse the cluster's.
	Copy int32
}

func (id ID) String() string { return fmt.Sprintf("%s %d %d", id.Sender, id.N, id.Copy) }

// LargeSender starts the name of a publisher of large messages.
const LargeSender = "large-"

// Payload is the ID as text. That of a large message goes on with 300 KiB to 9.4 MiB of random bytes
// which depend on the ID, so that a reader can tell if any of them is lost, moved or another message's.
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

// Publisher is a client that sends its messages in order, and again until they are acknowledged.
type Publisher struct {
	Name string
	// Once says that it is promised exactly once: by QoS 2, or as a numbered producer.
	Once bool
	// Occasional says that it sends only during some faults.
	Occasional bool
	// Sent counts its messages.
	Sent int32
	Acks []Ack
}

// Ack is a PUBACK or a PUBREC.
type Ack struct {
	ID ID
	// Node gave it, on a connection that was made at Connected.
	Node          string
	Connected, At Time
}

// Subscriber is a persistent session that is owed all of the log under Prefix.
type Subscriber struct {
	Name, Prefix string
	// Group is the shared group, if it is owed this only together with the other members.
	Group string
	// Occasional says that it is mostly offline, and may be owed nothing.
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
	// Retained says that it became its topic's value.
	Retained, Late bool
}

// RecordPrefix starts the topics to which every write is retained.
const RecordPrefix = "record/"

func (e Entry) isRecord() bool { return strings.HasPrefix(e.Topic, RecordPrefix) }

// Reading is a topic's retained value on one node. Without a value, Version is empty.
type Reading struct {
	Node string
	// Run is the same only for readings from one process.
	Run            int
	Topic, Version string
	Value          ID
	At             Time
	// Final marks those made when all was over.
	Final bool
}

// WillConnection is one connection with a will, whose topic is its own.
type WillConnection struct {
	Will ID
	Node string
	// Reconnects says that the device connects again under the same client id.
	Reconnects bool
	// Accepted says that it got its CONNACK, and Left that it sent a DISCONNECT.
	Accepted, Disconnected bool
	Began, Ended           Time
	// Confirmed is when a quorum had something that the node took after the DISCONNECT.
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

// wipedUnshipped reports whether what a node answered at a time, on a connection
// made at another, may have been on a wiped disk alone.
func (h *History) wipedUnshipped(node string, connected, answered Time) bool {
	return h.Local && slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.Wiped && slices.Contains(f.Nodes, node) && connected <= f.Ended && f.Began <= answered
	})
}

// Print writes one line for each thing that was seen, so that grep can follow a message.
func (h *History) Print(to io.Writer) error {
	w := bufio.NewWriter(to)
	printAll(w, "fault", h.Faults)
	printAll(w, "complaint", h.ClientErrors)
	for _, p := range h.Publishers {
		printAll(w, "ack", p.Acks)
	}
	for _, s := range h.Subscribers {
		printAll(w, "delivery to "+s.Name, s.Deliveries)
	}
	printAll(w, "log", h.Log)
	printAll(w, "life", h.WillConnections)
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
