// Package api is the JSON of the HTTP API, for the server and its callers in this
// module. The field names are promised to users.
package api

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/braidmq/braidmq/internal/ident"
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
	Problem            string         `json:"problem,omitempty"`
	Leader             string         `json:"leader"`
	Position           ident.Position `json:"position"`
	Index              ident.Index    `json:"index"`
	Connections        int            `json:"connections"`
	Unapplied          uint64         `json:"unapplied"`
	SnapshotsInstalled uint64         `json:"snapshots_installed"`
	Members            []Member       `json:"members"`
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
}

// Range is the entries from First to Last, both included.
type Range struct {
	First ident.Seq `json:"first"`
	Last  ident.Seq `json:"last"`
}

// History is the answer of /v1/history.
type History struct {
	Messages []Message `json:"messages"`
	// Next is the from of the next page, and absent on the last.
	Next string `json:"next,omitempty"`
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
}

// Error is the body of every failure.
type Error struct {
	Cause string `json:"error"`
}

// Get fetches and decodes the JSON at url.
func Get[T any](ctx context.Context, url string) (T, error) {
	var answer T
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return answer, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var failure Error
		_ = json.NewDecoder(response.Body).Decode(&failure) // the status says enough without it
		return answer, fmt.Errorf("GET %s: status %d %q", url, response.StatusCode, failure.Cause)
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("GET %s: the answer is not BraidMQ's: %w", url, err)
	}
	return answer, nil
}
