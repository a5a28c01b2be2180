package api

import (
	"fmt"
	"strings"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// The states of a member.
const (
	MemberReady    = "ready"
	MemberNotReady = "not-ready"
	MemberIsland   = "island"
	MemberSilent   = "silent"
)

// Members is the answer of /v1/members.
type Members struct {
	Leader  string         `json:"leader"`
	Members []MemberReport `json:"members"`
}

// MemberReport is a member's own report of its state. For a silent member, Problem and the fields after it are empty.
type MemberReport struct {
	Member
	State       string          `json:"state"`
	LocalAck    bool            `json:"local_ack"`
	Problem     string          `json:"problem,omitempty"`
	Position    *ident.Position `json:"position,omitempty"`
	Lag         *uint64         `json:"lag,omitempty"`
	Connections *int            `json:"connections,omitempty"`
	Unshipped   *uint64         `json:"unshipped,omitempty"`
}

// Removal is the answer of DELETE /v1/member.
type Removal struct {
	Node    string   `json:"node"`
	Members []string `json:"members"`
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
	Alive       bool      `json:"alive"`
}

// Name returns the name by which an operator refers to the origin.
func (o Origin) Name() string { return o.Node + "/" + o.Incarnation }

// Seal is the answer of /v1/origins/seal.
type Seal struct {
	Origin  Origin   `json:"origin"`
	Already bool     `json:"already"`
	Costs   []string `json:"costs"`
}

// Range covers the entries from First to Last, both included.
type Range struct {
	First ident.Seq `json:"first"`
	Last  ident.Seq `json:"last"`
}

// RangesText formats ranges like 3-7,9. It leaves out all but the first few.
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
