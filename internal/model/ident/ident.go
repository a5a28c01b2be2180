// Package ident defines the identifiers, counters and clocks that every layer shares, each as a type of its own.
// Start with Position, Origin and Epoch here, and Version in clock.go.
package ident

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"time"
)

// Position is a message's place in the cluster log: 1, 2, 3…, the same on every node and never reused.
type Position uint64

// Seq numbers the entries of one origin: 1, 2, 3…
type Seq uint64

// Number is the sequence number that a numbered producer gives to a message. Zero means none.
type Number uint64

// Index is a commit's index in the Raft log. Indexes have gaps where Raft has written entries of its own.
type Index uint64

// PacketID is an MQTT packet identifier.
type PacketID uint16

// QoS is an MQTT quality of service.
type QoS uint8

// Lane numbers one of the 256 parts of a shared group's backlog.
type Lane uint8

// Grant identifies one period in which a member holds a lane. It is the index of the commit that gave it the lane.
type Grant Index

// CommitTime is the cluster's time in Unix milliseconds. The leader stamps each commit with it, and it never goes back.
// It is the time that users see, and that a replay by time goes by.
type CommitTime uint64

// CommitTimeOf converts a clock reading. Times before 1970 count as 1970.
func CommitTimeOf(t time.Time) CommitTime { return CommitTime(max(t.UnixMilli(), 0)) }

// Time returns t in UTC.
func (t CommitTime) Time() time.Time { return time.UnixMilli(int64(t)).UTC() }

// SteadyTime is the commit time minus the jumps that the clocks made while the cluster was running. Messages expire by
// it, so they age while the cluster is down, but not when a clock jumps.
type SteadyTime uint64

// RunTime is the commit time minus jumps and downtime. Every timer goes by it, and so does the age of history.
type RunTime uint64

// RulesLevel numbers the rules by which commits are applied. Package ruleset lists the levels.
type RulesLevel uint32

// Generation is the random name of one cluster's history, or zero before it has one. A restore or recovery draws anew.
type Generation uint64

// NewGeneration draws a random Generation.
func NewGeneration() Generation { return Generation(random()) }

func (g Generation) String() string { return hex(uint64(g)) }

// MarshalText writes g in hex, because a JSON number would not keep all 64 bits.
func (g Generation) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText reverses MarshalText.
func (g *Generation) UnmarshalText(text []byte) error {
	v, err := strconv.ParseUint(string(text), 16, 64)
	*g = Generation(v)
	return err
}

// Incarnation names one run of one node. It is random, so it identifies an origin without the node's name.
type Incarnation uint64

// Cluster is the origin of the wills that apply publishes, whose versions come from no node.
const Cluster Incarnation = 0

// NewIncarnation draws a random Incarnation.
func NewIncarnation() Incarnation { return Incarnation(random()) }

// Successor returns the incarnation under which a node ships again what i had not shipped when it was sealed. It is
// not random, so that apply skips the repeats if that shipping starts over.
func (i Incarnation) Successor() Incarnation {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(nil, uint64(i)))
	return Incarnation(binary.BigEndian.Uint64(sum[:]))
}

func (i Incarnation) String() string { return hex(uint64(i)) }

// Origin is one run of one node. Each origin writes one origin log.
type Origin struct {
	Node        string
	Incarnation Incarnation
}

func (o Origin) String() string { return o.Node + "/" + o.Incarnation.String() }

// Site is a hash of a node's name. Unlike an Incarnation, it stays the same when the node restarts. Zero means none.
type Site uint64

// SiteOf returns the Site of a node. Sessions and tokens store the result, so it must never change.
func SiteOf(node string) Site {
	sum := sha256.Sum256([]byte(node))
	return Site(max(binary.BigEndian.Uint64(sum[:]), 1))
}

// Stamp is a version and the origin that gave it. The origin breaks ties between equal versions.
type Stamp struct {
	Version Version
	Origin  Incarnation
}

// String returns the form in which users see a version. These strings sort as the stamps do.
func (s Stamp) String() string { return s.Version.String() + "-" + s.Origin.String() }

// Compare orders stamps from oldest to newest.
func (s Stamp) Compare(other Stamp) int {
	return cmp.Or(cmp.Compare(s.Version, other.Version), cmp.Compare(s.Origin, other.Origin))
}

// Epoch names one connection of a session, and the origin that has it. A session's epochs rise. Zero means none.
type Epoch Stamp

// Before reports whether e is older than other.
func (e Epoch) Before(other Epoch) bool { return Stamp(e).Compare(Stamp(other)) < 0 }

// IsZero reports whether e names no connection.
func (e Epoch) IsZero() bool { return e == Epoch{} }

func hex(v uint64) string {
	var digits [16]byte
	for i := range digits {
		digits[i] = "0123456789abcdef"[v>>(60-4*i)&0xf]
	}
	return string(digits[:])
}

func random() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return max(binary.BigEndian.Uint64(b[:]), 1)
}
