package httpapi

import (
	"encoding/hex"
	"net/http"
	"time"

	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/release"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

const (
	ackQuorum = "quorum"
	ackLocal  = "local"
)

func (*API) health(w http.ResponseWriter, _ *request) error {
	return reply(w, map[string]bool{"alive": true})
}

func (a *API) readiness(w http.ResponseWriter, _ *request) error {
	if err := a.Ready(); err != nil {
		return statusError{error: err, status: http.StatusServiceUnavailable}
	}
	return reply(w, map[string]bool{"ready": true})
}

func (a *API) getStatus(w http.ResponseWriter, _ *request) error {
	return reply(w, a.currentStatus())
}

func (a *API) currentStatus() api.Status {
	cluster, head := a.Replicator.Status(), a.Store.Head()
	status := api.Status{
		Node:        cluster.Origin.Node,
		Incarnation: cluster.Origin.Incarnation.String(),
		Release:     release.Version(),
		Ack:         ackQuorum,
		Ready:       true,
		Leader:      cluster.Leader.Name(),
		Term:        cluster.Term,
		Position:    head.Position,
		Index:       head.Index,
		Connections: a.Bridge.Connections(),
		Sessions:    a.Store.Sessions(),
		Island:      cluster.Island,
		OriginLog: api.OriginLog{
			Unshipped: cluster.Unshipped.Entries, OldestSeconds: cluster.Unshipped.Age.Round(time.Millisecond).Seconds(),
			Bytes: cluster.LogBytes, LimitBytes: uint64(a.LogSize), Lost: cluster.LostEntries,
		},
		ClockOffsetSeconds: cluster.ClockOffset.Round(time.Second).Seconds(),
		Damage:             cluster.Damage,
		SnapshotsInstalled: cluster.SnapshotsInstalled,
		Members:            []api.Member{},
		Retention:          a.describeRetention(cluster.HoldingTombstones),
		Rules:              api.Rules{Level: cluster.Rules, Supported: ruleset.Latest, HeldBy: append([]string{}, cluster.HoldingRules...)},
	}
	if a.LocalAck {
		status.Ack = ackLocal
	}
	if cluster.Generation != 0 {
		status.Generation = cluster.Generation.String()
	}
	if err := a.Ready(); err != nil {
		status.Ready, status.Problem = false, err.Error()
	}
	if failure := a.reloadFailure.Load(); failure != nil && *failure != nil {
		status.ReloadProblem = (*failure).Error()
	}
	for _, m := range cluster.Members {
		status.Members = append(status.Members, describeMember(m))
	}
	return status
}

func (a *API) describeRetention(holdingTombstones []string) api.Retention {
	r := a.Store.Retention()
	answer := api.Retention{
		AgeSeconds:        a.Retention.Age.Seconds(),
		SizeBytes:         uint64(a.Retention.Size),
		FloorPosition:     r.Floor.Position,
		LogBytes:          uint64(r.Tail.Size - r.Trimmed.Size),
		CarriedOwedBytes:  uint64(r.Owed),
		CarriedValueBytes: uint64(r.Values),
		Lost:              r.Lost,
		HoldingTombstones: append([]string{}, holdingTombstones...),
	}
	if r.Floor.Position != 0 {
		answer.FloorTime = r.Floor.Time.Time()
	}
	return answer
}

func (a *API) getDigest(w http.ResponseWriter, r *request) error {
	digest, err := a.digests.result(r.Context(), func() (state.Digest, error) { return a.Store.DigestInPieces(newPacer(r.Context()).Pause) })
	if err != nil {
		return err
	}
	return reply(w, api.Digest{Position: digest.Head.Position, Index: digest.Head.Index, Digest: hex.EncodeToString(digest.Sum[:])})
}
