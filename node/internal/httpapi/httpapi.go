// Package httpapi serves a node's HTTP API.
package httpapi

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/braidmq/braidmq/internal/api"
	"github.com/braidmq/braidmq/internal/release"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/mqttbridge"
	"github.com/braidmq/braidmq/replication"
	"github.com/braidmq/braidmq/store"
)

// Node is the parts that the API reports on.
type Node struct {
	Store      *store.Store
	Replicator *replication.Replicator
	Bridge     *mqttbridge.Bridge
	Ack        string
	// Ready returns nil, or why the node is not ready.
	Ready func() error
}

// Handler serves the API.
func (n Node) Handler() http.Handler {
	mux := http.NewServeMux()
	for path, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		"/healthz":    n.health,
		"/readyz":     n.readiness,
		"/v1/status":  n.status,
		"/v1/digest":  n.digest,
		"/v1/origins": n.origins,
		"/v1/record":  n.record,
		"/v1/history": n.history,
	} {
		mux.Handle("GET "+path, route(serve))
		mux.Handle(path, route(func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Allow", "GET, HEAD")
			return failure{http.StatusMethodNotAllowed, fmt.Errorf("%s does not take %s", path, r.Method)}
		}))
	}
	mux.Handle("/", route(func(_ http.ResponseWriter, r *http.Request) error {
		return failure{http.StatusNotFound, fmt.Errorf("no route %q; /v1/status is a good start", r.URL.Path)}
	}))
	return mux
}

// failure is an error with its HTTP status.
type failure struct {
	status int
	error
}

type route func(http.ResponseWriter, *http.Request) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := serve(w, r); err != nil {
		f := failure{status: http.StatusInternalServerError}
		errors.As(err, &f)
		reply(w, f.status, api.Error{Cause: err.Error()})
	}
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}

func (Node) health(w http.ResponseWriter, _ *http.Request) error {
	reply(w, http.StatusOK, map[string]bool{"alive": true})
	return nil
}

func (n Node) readiness(w http.ResponseWriter, _ *http.Request) error {
	if err := n.Ready(); err != nil {
		return failure{http.StatusServiceUnavailable, err}
	}
	reply(w, http.StatusOK, map[string]bool{"ready": true})
	return nil
}

func (n Node) status(w http.ResponseWriter, _ *http.Request) error {
	cluster, head := n.Replicator.Status(), n.Store.Head()
	status := api.Status{
		Node:               cluster.Origin.Node,
		Incarnation:        cluster.Origin.Incarnation.String(),
		Release:            release.Version(),
		Ack:                n.Ack,
		Ready:              true,
		Leader:             cluster.Leader.Name(),
		Position:           head.Position,
		Index:              head.Index,
		Connections:        n.Bridge.Connections(),
		Unapplied:          cluster.Unapplied,
		SnapshotsInstalled: cluster.SnapshotsInstalled,
		Members:            []api.Member{},
	}
	if cluster.Generation != 0 {
		status.Generation = cluster.Generation.String()
	}
	if err := n.Ready(); err != nil {
		status.Ready, status.Problem = false, err.Error()
	}
	for _, m := range cluster.Members {
		status.Members = append(status.Members, api.Member{Node: m.ID.Name(), Address: m.Addr, Voter: m.Voter, Alive: m.Alive})
	}
	reply(w, http.StatusOK, status)
	return nil
}

func (n Node) digest(w http.ResponseWriter, _ *http.Request) error {
	digest, err := n.Store.Digest()
	if err == nil {
		reply(w, http.StatusOK, api.Digest{Position: digest.Head.Position, Index: digest.Head.Index, Digest: hex.EncodeToString(digest.Sum[:])})
	}
	return err
}

func (n Node) origins(w http.ResponseWriter, _ *http.Request) error {
	answer := api.Origins{Origins: []api.Origin{}}
	for _, o := range n.Store.Origins() {
		answer.Origins = append(answer.Origins, api.Origin{
			Node:        o.Node,
			Incarnation: o.Incarnation.String(),
			Applied:     o.Mark,
			Duplicates:  o.Duplicates,
			Held:        o.Held.Count(),
			Refused:     o.Refused,
			Gaps:        ranges(o.Gaps()),
			Sealed:      o.Sealed,
			Lost:        ranges(o.Lost),
		})
	}
	reply(w, http.StatusOK, answer)
	return nil
}

func ranges(rs state.Ranges) []api.Range {
	list := make([]api.Range, len(rs))
	for i, r := range rs {
		list[i] = api.Range(r)
	}
	return list
}
