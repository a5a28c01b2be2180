// Package api has the JSON types of the HTTP API, and a small client in call.go. docs/openapi.yaml describes the
// fields. Users rely on their JSON names, so those must not change.
package api

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
)

// Status is the answer of /v1/status.
type Status struct {
	Node               string         `json:"node"`
	Incarnation        string         `json:"incarnation"`
	Generation         string         `json:"generation"`
	Release            string         `json:"release"`
	Ack                string         `json:"ack"`
	Ready              bool           `json:"ready"`
	Problem            string         `json:"problem,omitempty"`
	Leader             string         `json:"leader"`
	Term               member.Term    `json:"term"`
	Position           ident.Position `json:"position"`
	Index              ident.Index    `json:"index"`
	Connections        int            `json:"connections"`
	Sessions           uint64         `json:"sessions"`
	ClockOffsetSeconds float64        `json:"clock_offset_seconds,omitempty"`
	Damage             string         `json:"damage,omitempty"`
	ReloadProblem      string         `json:"reload_problem,omitempty"`
	Island             bool           `json:"island"`
	OriginLog          OriginLog      `json:"origin_log"`
	SnapshotsInstalled uint64         `json:"snapshots_installed"`
	Members            []Member       `json:"members"`
	Retention          Retention      `json:"retention"`
	Rules              Rules          `json:"rules"`
}

// Rules shows how far an upgrade of the rules level has got.
type Rules struct {
	Level     ident.RulesLevel `json:"level"`
	Supported ident.RulesLevel `json:"supported"`
	HeldBy    []string         `json:"held_by"`
}

// OriginLog describes the entries that a node has accepted from its own clients.
type OriginLog struct {
	Unshipped     uint64  `json:"unshipped"`
	OldestSeconds float64 `json:"oldest_seconds"`
	Bytes         uint64  `json:"bytes"`
	LimitBytes    uint64  `json:"limit_bytes"`
	Lost          uint64  `json:"lost"`
}

// Retention describes how much of the log is kept.
type Retention struct {
	AgeSeconds        float64        `json:"age_seconds"`
	SizeBytes         uint64         `json:"size_bytes"`
	FloorPosition     ident.Position `json:"floor_position"`
	FloorTime         time.Time      `json:"floor_time,omitzero"`
	LogBytes          uint64         `json:"log_bytes"`
	CarriedOwedBytes  uint64         `json:"carried_owed_bytes"`
	CarriedValueBytes uint64         `json:"carried_value_bytes"`
	Lost              uint64         `json:"lost"`
	HoldingTombstones []string       `json:"holding_tombstones"`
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
	Node string `json:"reloaded"`
}

// Error is the body of every failure.
type Error struct {
	Cause string   `json:"error"`
	Costs []string `json:"costs,omitempty"`
}
