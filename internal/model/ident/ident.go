// Package ident has the names and numbers that every layer shares, each as a
// type of its own so that they cannot be mixed up.
package ident

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"
)

// Position is a message's place in the cluster log: 1, 2, 3…, the same on
// every node and never reused. Zero is the place before the first message.
type Position uint64

// Seq numbers the entries of one origin: 1, 2, 3…
type Seq uint64

// Number is a producer's own number for a message. Zero means none.
type Number uint64

// Index numbers commits. It rises, with holes where consensus spent a number
// on its own affairs.
type Index uint64

// PacketID is an MQTT packet identifier.
type PacketID uint16

// QoS is an MQTT quality of service.
type QoS uint8

// Lane numbers one part of a shared group's backlog. Every value is a lane.
type Lane uint8

// Grant names one holding of a lane: the index of the commit that gave it.
type Grant Index

// CommitTime is the leader's clock in a commit, in Unix milliseconds.
type CommitTime uint64

// CommitTimeOf converts a clock reading. Times before 1970 count as 1970.
func CommitTimeOf(t time.Time) CommitTime { return CommitTime(max(t.UnixMilli(), 0)) }

// Time returns t in UTC.
func (t CommitTime) Time() time.Time { return time.UnixMilli(int64(t)).UTC() }

// SteadyTime is the commit time less what the clocks have jumped while the cluster was running.
// Messages expire by it, so they age while the cluster is down, but not by a jump.
type SteadyTime uint64

// RunTime is the commit time less jumps and downtime. Sessions, wills, producers, lanes and
// history age by it.
type RunTime uint64

// RulesLevel numbers the rules by which commits are applied. It is part of the replicated state,
// starts at 1, and rises once every member supports a higher one.
type RulesLevel uint32

// Generation names one cluster's history. Zero means no cluster yet.
type Generation uint64

// NewGeneration draws a random Generation.
func NewGeneration() Generation { return Generation(random()) }

func (g Generation) String() string { return hex(uint64(g)) }

// MarshalText keeps all 64 bits, which a JSON number would not.
func (g Generation) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText reverses MarshalText.
func (g *Generation) UnmarshalText(text []byte) error {
	v, err := strconv.ParseUint(string(text), 16, 64)
	*g = Generation(v)
	return err
}

// Incarnation names one run of one node. It is random, so it identifies an
// origin without the node's name.
type Incarnation uint64

// Cluster stands in for the origin of a will, which apply stamps and no node does.
const Cluster Incarnation = 0

// NewIncarnation draws a random Incarnation.
func NewIncarnation() Incarnation { return Incarnation(random()) }

// Successor is the incarnation that carries what i could not ship before it
// was sealed. It is derived, not drawn, so that a rescue which is cut short and
// run again is skipped by origin lookup like any other repeat.
func (i Incarnation) Successor() Incarnation {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(nil, uint64(i)))
	return Incarnation(binary.BigEndian.Uint64(sum[:]))
}

func (i Incarnation) String() string { return hex(uint64(i)) }

// Origin is the author of one origin log.
type Origin struct {
	Node        string
	Incarnation Incarnation
}

func (o Origin) String() string { return o.Node + "/" + o.Incarnation.String() }

// Site names a node across its restarts, in a fixed size. Zero means none.
type Site uint64

// SiteOf is part of the stored format.
func SiteOf(node string) Site {
	sum := sha256.Sum256([]byte(node))
	return Site(max(binary.BigEndian.Uint64(sum[:]), 1))
}

// Stamp is a version with the origin that gave it, which breaks ties.
type Stamp struct {
	Version Version
	Origin  Incarnation
}

// String is how users see a version. Such texts sort as stamps do.
func (s Stamp) String() string { return s.Version.String() + "-" + s.Origin.String() }

// Compare orders stamps from oldest to newest.
func (s Stamp) Compare(other Stamp) int {
	return cmp.Or(cmp.Compare(s.Version, other.Version), cmp.Compare(s.Origin, other.Origin))
}

// Epoch names one connection of a session. Its origin holds the connection,
// and each epoch of a session is above the one before. Zero means none.
type Epoch Stamp

// Before reports whether e is older than other.
func (e Epoch) Before(other Epoch) bool { return Stamp(e).Compare(Stamp(other)) < 0 }

// IsZero reports whether e names no connection.
func (e Epoch) IsZero() bool { return e == Epoch{} }

func hex(v uint64) string { return fmt.Sprintf("%016x", v) }

func random() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return max(binary.BigEndian.Uint64(b[:]), 1)
}
