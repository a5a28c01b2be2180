// Package api is the JSON of the HTTP API, for the server and its callers in this
// module. The field names are promised to users.
package api

import (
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

// Digest is the answer of /v1/digest. Nodes at the same Index have the same Digest.
type Digest struct {
	Position ident.Position `json:"position"`
	Index    ident.Index    `json:"index"`
	Digest   string         `json:"digest"`
}

// Reload is the answer to a reload that has succeeded.
type Reload struct {
	// Node is the node that has read its files again. No other has.
	Node string `json:"reloaded"`
}

// Error is the body of every failure.
type Error struct {
	Cause string `json:"error"`
	// Costs are what a request would give up, if it was refused for want of force=true.
	Costs []string `json:"costs,omitempty"`
}
