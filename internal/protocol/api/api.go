// Package api is the JSON of the HTTP API, for the server and its callers in this
// module. The field names are promised to users.
package api

import (
	"fmt"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
)

// Status is the answer of /v1/status.
type Status struct {
	Node        string `json:"node"`
	Incarnation string `json:"incarnation"`
	// Generation is empty until the node belongs to a cluster.
	Generation string `json:"generation"`
	Release    string `json:"release"`
	Ack        string `json:"ack"`
	Ready      bool   `json:"ready"`
	// Problem says why the node is not ready.
	Problem     string         `json:"problem,omitempty"`
	Leader      string         `json:"leader"`
	Term        member.Term    `json:"term"`
	Position    ident.Position `json:"position"`
	Index       ident.Index    `json:"index"`
	Connections int            `json:"connections"`
	// Sessions is the cluster's count.
	Sessions uint64 `json:"sessions"`
	// ClockOffsetSeconds is how far the node's clock is ahead of the cluster's time, if it is not believed.
	ClockOffsetSeconds float64 `json:"clock_offset_seconds,omitempty"`
	// Damage is what the only voter has found in its store. Any other node stops.
	Damage string `json:"damage,omitempty"`
	// ReloadProblem says why the last reload changed nothing.
	ReloadProblem string `json:"reload_problem,omitempty"`
	// Island is true from a cut until the cluster has all that the node took meanwhile.
	Island             bool      `json:"island"`
	OriginLog          OriginLog `json:"origin_log"`
	SnapshotsInstalled uint64    `json:"snapshots_installed"`
	Members            []Member  `json:"members"`
	Retention          Retention `json:"retention"`
	Rules              Rules     `json:"rules"`
}

// Rules says how far an upgrade has got.
type Rules struct {
	// Level is the cluster's, and Supported the highest that this node's release knows.
	Level     ident.RulesLevel `json:"level"`
	Supported ident.RulesLevel `json:"supported"`
	// HeldBy names the members that keep Level below Supported: they run an older release, or do not answer.
	HeldBy []string `json:"held_by"`
}

// OriginLog is what a node has taken from its own clients.
type OriginLog struct {
	// Unshipped counts the entries that it has not yet seen committed.
	Unshipped     uint64  `json:"unshipped"`
	OldestSeconds float64 `json:"oldest_seconds"`
	// Bytes are on disk, some of them shipped already.
	Bytes      uint64 `json:"bytes"`
	LimitBytes uint64 `json:"limit_bytes"`
	// Lost counts the entries in the gaps of its origins.
	Lost uint64 `json:"lost"`
}

// Retention is how much of the log is kept.
type Retention struct {
	// AgeSeconds and SizeBytes are this node's settings, which count while it leads.
	AgeSeconds float64 `json:"age_seconds"`
	SizeBytes  uint64  `json:"size_bytes"`
	// FloorPosition and FloorTime are of the last message that can no longer be replayed.
	FloorPosition ident.Position `json:"floor_position"`
	FloorTime     time.Time      `json:"floor_time,omitzero"`
	LogBytes      uint64         `json:"log_bytes"`
	// CarriedOwedBytes and CarriedValueBytes outlive the log: for sessions and groups,
	// and as retained values.
	CarriedOwedBytes  uint64 `json:"carried_owed_bytes"`
	CarriedValueBytes uint64 `json:"carried_value_bytes"`
	// Lost counts the owed messages that were dropped, once for each owner.
	Lost              uint64   `json:"lost"`
	HoldingTombstones []string `json:"holding_tombstones"`
}

// Member is one node of the cluster.
type Member struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	Voter   bool   `json:"voter"`
	Alive   bool   `json:"alive"`
}

// Removal is the answer of DELETE /v1/member.
type Removal struct {
	Node string `json:"node"`
	// Members are those that are left.
	Members []string `json:"members"`
}

// Digest is the answer of /v1/digest. Nodes at the same Index have the same Digest.
type Digest struct {
	Position ident.Position `json:"position"`
	Index    ident.Index    `json:"index"`
	Digest   string         `json:"digest"`
}

// Origins is the answer of /v1/origins.
type Origins struct {
	Origins []Origin `json:"origins"`
}

// Origin is what the cluster knows of one run of one node.
type Origin struct {
	Node        string    `json:"node"`
	Incarnation string    `json:"incarnation"`
	Applied     ident.Seq `json:"applied"`
	Duplicates  uint64    `json:"duplicates"`
	Held        uint64    `json:"held"`
	Refused     uint64    `json:"refused"`
	Gaps        []Range   `json:"gaps"`
	Sealed      bool      `json:"sealed"`
	Lost        []Range   `json:"lost"`
	// Alive means that it is not sealed, and that the node which answers hears from its node.
	Alive bool `json:"alive"`
}

// Name is how an operator names the origin.
func (o Origin) Name() string { return o.Node + "/" + o.Incarnation }

// Seal is the answer of /v1/origins/seal.
type Seal struct {
	Origin Origin `json:"origin"`
	// Already means that it was sealed before, and nothing has changed.
	Already bool `json:"already"`
	// Costs are what the seal has given up.
	Costs []string `json:"costs"`
}

// Range is the entries from First to Last, both included.
type Range struct {
	First ident.Seq `json:"first"`
	Last  ident.Seq `json:"last"`
}

// RangesText writes ranges as 3-7,9. It leaves out all but the first few.
func RangesText(ranges []Range) string {
	const most = 4
	var parts []string
	for _, r := range ranges[:min(len(ranges), most)] {
		if r.First == r.Last {
			parts = append(parts, fmt.Sprint(r.First))
		} else {
			parts = append(parts, fmt.Sprint(r.First, "-", r.Last))
		}
	}
	if len(ranges) > most {
		parts = append(parts, fmt.Sprintf("… (%d ranges)", len(ranges)))
	}
	return strings.Join(parts, ",")
}

// History is the answer of /v1/history.
type History struct {
	Messages []Message `json:"messages"`
	// Next is the from of the next page, and absent on the last.
	Next string `json:"next,omitempty"`
	// Token resumes after the page, even an empty one.
	Token string `json:"token"`
}

// Message is one message of a topic's history.
type Message struct {
	Payload  []byte         `json:"payload"`
	Version  string         `json:"version"`
	Origin   string         `json:"origin"`
	Late     bool           `json:"late"`
	Retain   bool           `json:"retain"`
	Position ident.Position `json:"position"`
	Time     time.Time      `json:"time"`
	// Token resumes after this message.
	Token string `json:"token"`
	// Superseded marks a retained write that lost to a newer one.
	Superseded bool `json:"superseded,omitempty"`
}

// Event is the data of one event of /v1/stream.
type Event struct {
	Topic string `json:"topic"`
	Message
	Replay bool `json:"replay"`
}

// Receipt is the answer to a write.
type Receipt struct {
	// Ack is what the answer waited for. The rest is known only after a quorum.
	Ack      string         `json:"ack"`
	Version  string         `json:"version,omitempty"`
	Position ident.Position `json:"position,omitempty"`
	Token    string         `json:"token,omitempty"`
}

// Error is the body of every failure.
type Error struct {
	Cause string `json:"error"`
	// Costs are what a request would give up, if it was refused for want of force=true.
	Costs []string `json:"costs,omitempty"`
}
