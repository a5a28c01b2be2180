// Package api has the JSON types of the HTTP API, for the server and for its callers in this module. Users rely
// on the JSON names, so those must not change. call.go has a small client.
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
	// Sessions counts the sessions of the whole cluster.
	Sessions uint64 `json:"sessions"`
	// ClockOffsetSeconds is how far the node's clock is ahead of the cluster's time, or 0 while they agree.
	ClockOffsetSeconds float64 `json:"clock_offset_seconds,omitempty"`
	// Damage describes damage in the store. Only a cluster's sole voter keeps running with it.
	Damage string `json:"damage,omitempty"`
	// ReloadProblem says why the last reload changed nothing.
	ReloadProblem string `json:"reload_problem,omitempty"`
	// Island is true from when the node is cut off until the cluster has all that it accepted meanwhile.
	Island             bool      `json:"island"`
	OriginLog          OriginLog `json:"origin_log"`
	SnapshotsInstalled uint64    `json:"snapshots_installed"`
	Members            []Member  `json:"members"`
	Retention          Retention `json:"retention"`
	Rules              Rules     `json:"rules"`
}

// Rules shows how far an upgrade of the rules level has got.
type Rules struct {
	// Level is the cluster's rules level, and Supported is the highest that this node's release knows.
	Level     ident.RulesLevel `json:"level"`
	Supported ident.RulesLevel `json:"supported"`
	// HeldBy names the members that keep Level below Supported: they run an older release, or do not answer.
	HeldBy []string `json:"held_by"`
}

// OriginLog describes the entries that a node has accepted from its own clients.
type OriginLog struct {
	// Unshipped counts the entries that the node has not yet seen committed.
	Unshipped     uint64  `json:"unshipped"`
	OldestSeconds float64 `json:"oldest_seconds"`
	// Bytes is the size on disk, which includes some entries that are shipped already.
	Bytes      uint64 `json:"bytes"`
	LimitBytes uint64 `json:"limit_bytes"`
	// Lost counts the entries in the gaps of the node's origins.
	Lost uint64 `json:"lost"`
}

// Retention describes how much of the log is kept.
type Retention struct {
	// AgeSeconds and SizeBytes are this node's settings, which apply while it is the leader.
	AgeSeconds float64 `json:"age_seconds"`
	SizeBytes  uint64  `json:"size_bytes"`
	// FloorPosition and FloorTime belong to the last message that can no longer be replayed.
	FloorPosition ident.Position `json:"floor_position"`
	FloorTime     time.Time      `json:"floor_time,omitzero"`
	LogBytes      uint64         `json:"log_bytes"`
	// CarriedOwedBytes and CarriedValueBytes count what is kept beyond the log: messages owed to
	// sessions and groups, and retained values.
	CarriedOwedBytes  uint64 `json:"carried_owed_bytes"`
	CarriedValueBytes uint64 `json:"carried_value_bytes"`
	// Lost counts the owed messages that were dropped, once for each session or group.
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

// Reload is the answer of /v1/reload after a successful reload.
type Reload struct {
	// Node names the one node that has read its files again.
	Node string `json:"reloaded"`
}

// Error is the body of every failure.
type Error struct {
	Cause string `json:"error"`
	// Costs lists what the request would give up, if it was refused because it lacks force=true.
	Costs []string `json:"costs,omitempty"`
}
