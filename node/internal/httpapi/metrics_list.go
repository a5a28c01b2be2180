package httpapi

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ruleset"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/stats"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/meter"
	"github.com/braidmq/braidmq/internal/protocol/api"
)

func (s scrape) status(status api.Status) {
	s.gauge("info", "Always 1, with the node's name, release and acknowledgement mode.", 1,
		label{"name", status.Node}, label{"release", status.Release}, label{"ack", status.Ack})
	s.gauge("island", "1 while the node is cut off and serves its own clients.", oneIf(status.Island))
	s.gauge("position", "The position of the last message that the node has applied.", float64(status.Position))
	s.gauge("sessions", "The cluster's sessions, connected or not.", float64(status.Sessions))
	s.gauge("clock_offset_seconds", "How far the node's clock is ahead of its cluster's time; 0 within ten seconds.", status.ClockOffsetSeconds)
	s.gauge("damaged", "1 if the node is the only voter, and goes on with a damaged store.", oneIf(status.Damage != ""))
	s.gauge("reload_failed", "1 if the last reload met a bad file, so that older rules are in force.", oneIf(status.ReloadProblem != ""))

	s.gauge("rules_level", "The cluster's rules level.", float64(status.Rules.Level))
	s.gauge("rules_level_supported", "The highest rules level that this node's release knows.", float64(status.Rules.Supported))

	s.gauge("has_leader", "1 if the node hears from a leader, or is one.", oneIf(status.Leader != ""))
	s.gauge("term", "Raft's term, which rises with every election and hand-over.", float64(status.Term))
	s.snapshots("installed", status.SnapshotsInstalled)
	s.members(status.Members)

	log := status.OriginLog
	s.gauge("unshipped_entries", "Entries that the node has taken and not yet seen committed.", float64(log.Unshipped))
	s.gauge("unshipped_oldest_seconds", "The age of the oldest of them.", log.OldestSeconds)
	s.gauge("origin_log_bytes", "The size of the origin log on disk.", float64(log.Bytes))
	s.gauge("origin_log_limit_bytes", "The size at which the node stops acknowledging.", float64(log.LimitBytes))
	s.gauge("origin_log_lost_entries", "Entries in the gaps of this node's origins.", float64(log.Lost))

	r := status.Retention
	s.gauge("log_bytes", "The size of the cluster log.", float64(r.LogBytes))
	s.gauge("log_limit_bytes", "The size that retention keeps it to while this node leads.", float64(r.SizeBytes))
	for kind, bytes := range map[string]uint64{"owed": r.CarriedOwedBytes, "values": r.CarriedValueBytes} {
		s.gauge("carried_bytes", "What retention keeps beyond the log.", float64(bytes), label{"kind", kind})
	}
	s.gauge("members_holding_tombstones", "Members that may yet ship an old write, so that tombstones are kept.", float64(len(r.HoldingTombstones)))
}

// members adds one sample for each name. Two members share a name while a node is being replaced.
func (s scrape) members(members []api.Member) {
	byName := map[string]api.Member{}
	for _, m := range members {
		byName[m.Node] = api.Member{Alive: m.Alive || byName[m.Node].Alive, Voter: m.Voter || byName[m.Node].Voter}
	}
	for name, m := range byName {
		s.gauge("member_alive", "1 if this node hears from the member.", oneIf(m.Alive), label{"member", name})
		s.gauge("member_voter", "1 if the member votes.", oneIf(m.Voter), label{"member", name})
	}
}

func (s scrape) snapshots(what string, count uint64) {
	s.counter("snapshots_total", "Snapshots that this node has taken, begun to send, or installed.", count, label{"action", what})
}

// origins reports the fullest gap buffer and not the sum, because the limit applies to each origin.
func (s scrape) origins(origins []state.Origin) {
	var missing, lost, held, heldBytes uint64
	for _, o := range origins {
		missing, lost = missing+o.Gaps().Count(), lost+o.Lost.Count()
		held, heldBytes = max(held, o.Held.Count()), max(heldBytes, o.HeldBytes)
	}
	s.gauge("gap_entries", "Entries of any origin that later ones wait for.", float64(missing))
	s.gauge("lost_entries", "Entries of any origin that were missing at its seal, or damaged on its disk.", float64(lost))
	s.queue(inItems, "gap-buffer", meter.Queue{Depth: int(held), Limit: ruleset.HeldEntries})
	s.queue(inBytes, "gap-buffer", meter.Queue{Depth: int(heldBytes), Limit: ruleset.HeldBytes})
}

func (s scrape) replication(m *stats.Replication, load stats.Replica) {
	s.gauge("is_leader", "1 if the node leads.", oneIf(load.Leads))
	s.gauge("disk_full", "1 while the node turns clients away for want of space.", oneIf(load.DiskFull))

	s.latency("ack_seconds", "From taking an entry until it may be acknowledged, for the oldest such entry of each batch.", &m.Origin.Ack)
	s.latency("commit_seconds", "From taking an entry until it is applied here, for the oldest entry of each batch.", &m.Origin.Commit)
	s.latency("origin_log_sync_seconds", "Each write and fsync of the origin log.", &m.Origin.Sync)
	s.queue(inBytes, "origin-log", load.Queued)
	s.queue(inItems, "origin-log", load.Unapplied)
	s.queueFull("origin-log", m.Origin.Waits.Load())
	s.queue(inItems, "writers", meter.Queue{Depth: load.Pacing.Writers})
	s.queue(inBytes, "window", load.Pacing.Window)

	s.queue(inItems, "shipper", meter.Queue{Depth: m.Shipper.Unconfirmed.Load(), Limit: limits.BatchesInFlight})
	s.counter("shipper_sent_total", "Batches and other commands that were sent to a leader, or sent again.", m.Shipper.Sent.Load())
	s.counter("shipper_retries_total", "Streams to a leader that ended with commands unconfirmed.", m.Shipper.Broken.Load())
	s.counter("rescued_messages_total", "Acknowledged publishes that were shipped anew, because their origin was sealed without them.", m.Shipper.Reshipped.Load())

	s.queue(inItems, "raft", meter.Queue{Depth: m.Raft.Uncommitted.Load(), Limit: limits.CommitsInFlight})
	s.latency("raft_commit_seconds", "From proposing a commit as leader until it is applied here.", &m.Raft.Commit)
	s.counter("raft_failed_commits_total", "Commits that this node proposed and did not see through.", m.Raft.Failed.Load())
	s.latency("raft_append_seconds", "Each write and fsync of the Raft log.", &m.Raft.Append)
	s.latency("apply_seconds", "Applying one commit, and handing it to the subscribers.", &m.Raft.Apply)
	s.counter("leader_changes_total", "Times that this node has found a leader.", m.Raft.Leaders.Load())
	s.snapshots("taken", m.Raft.SnapshotsTaken.Load())
	s.snapshots("sent", m.Raft.SnapshotsSent.Load())
}

func (s scrape) applied(m *stats.Applied) {
	s.counter("logged_messages_total", "Messages that this node has applied.", m[state.Logged].Load())
	s.counter("late_messages_total", "Late messages that this node has applied.", m[state.LoggedLate].Load())
	s.counter("superseded_messages_total", "Retained writes that had lost to a newer one when this node applied them.", m[state.LoggedSuperseded].Load())
	for by, outcome := range map[string]state.Outcome{
		"origin": state.RepeatedEntry, "packet-id": state.RepeatedID, "producer": state.RepeatedNumber, "will": state.RepeatedWill,
	} {
		s.counter("duplicates_total", "Repeats that apply has skipped, by what told it.", m[outcome].Load(), label{"by", by})
	}
	s.counter("fenced_messages_total", "Publishes that apply has dropped unacknowledged, for their clients to send again.", m[state.FencedPublish].Load())
	s.counter("held_entries_total", "Entries that have waited in a gap buffer.", m[state.HeldEntry].Load())
	s.queueFull("gap-buffer", m[state.RefusedFull].Load())
	s.counter("sealed_entries_total", "Entries that came after their origin's seal, and were refused.", m[state.RefusedSealed].Load())
	s.counter("wills_total", "Wills that the cluster has published.", m[state.PublishedWill].Load())
	s.counter("expired_sessions_total", "Sessions whose client did not come back within their expiry interval.", m[state.ExpiredSession].Load())
	s.counter("lost_messages_total", "Owed messages that retention has dropped, once for each session or group.", m[state.OwedDropped].Load())
}

func (s scrape) sockets(name string, sockets meter.Sockets) {
	service := label{"service", name}
	s.gauge("sockets", "Open sockets.", float64(sockets.Open.Depth), service)
	s.gauge("sockets_limit", "The number at which no more are accepted.", float64(sockets.Open.Limit), service)
	s.gauge("strangers", "Sockets that have yet to show who they are.", float64(sockets.Unauthenticated.Depth), service)
	s.gauge("strangers_limit", "The number at which the oldest makes way.", float64(sockets.Unauthenticated.Limit), service)
	s.counter("sockets_accepted_total", "Sockets that were let in.", sockets.Accepted, service)
	s.counter("strangers_expelled_total", "Strangers that were closed to make way.", sockets.Evicted, service)
	if name != "cluster" { // The handshakes of peers do not queue.
		s.admission(name+"-handshakes", sockets.Handshakes)
	}
}

func (s scrape) admission(name string, a meter.Admission) {
	step := label{"step", name}
	s.gauge("admission_running", "New clients that have their turn at a step of connecting.", float64(a.Running), step)
	s.gauge("admission_waiting", "New clients that wait for that turn.", float64(a.Waiting), step)
	s.counter("admission_refused_total", "New clients that were turned away, since their wait was too long.", a.Busy, step)
	s.counter("admission_abandoned_total", "New clients that gave up while they waited.", a.Abandoned, step)
}

func (s scrape) connections(m *stats.Clients, load stats.Load) {
	s.gauge("connections", "Connected MQTT clients.", float64(load.Connections.Depth))
	s.gauge("connections_limit", "The number at which more are refused.", float64(load.Connections.Limit))
	s.counter("connects_total", "CONNECT packets, whether accepted or not.", m.Connects.Load())
	s.latency("connect_seconds", "From reading a CONNECT that is accepted until its session is committed.", &m.Connect)
	for d := entry.Disconnected; d < entry.NodeLost; d++ { // Only the cluster gives the reason NodeLost, so no node counts it.
		reason := label{"reason", d.String()}
		s.counter("disconnects_total", "Connections that have ended.", m.Ended[d].Load(), reason)
		if d != entry.Disconnected {
			s.counter("refused_connections_total", "MQTT sockets that have ended without a session.", m.Refused[d].Load(), reason)
		}
	}
	for kind, count := range map[string]*meter.Gauge{"plain": &m.Subscriptions, "shared": &m.Shared} {
		s.gauge("subscriptions", "Subscriptions of the connected clients.", float64(count.Load()), label{"kind", kind})
	}
	s.counter("refused_subscriptions_total", "Filters that a SUBACK has refused.", m.RefusedFilters.Load())

	s.admission("passwords", load.Passwords)
	s.admission("connects", load.Connects)
	s.queue(inItems, "logins", meter.Queue{Depth: m.Logins.Load()})
	s.queue(inItems, "replays", load.Replays)
	s.queue(inBytes, "large-packets", load.Inbound)
	s.queueFull("large-packets", load.InboundWaits)
	s.queue(inBytes, "large-connects", load.ConnectPackets)
	s.queueFull("large-connects", load.ConnectPacketWaits)
	s.queue(inBytes, "inboxes", meter.Queue{Depth: load.Hub.Bytes})
	s.queueFull("inboxes", load.Hub.Overflows)
	s.queue(inItems, "inflight", meter.Queue{Depth: m.Inflight.Load()})
	s.queueFull("unanswered", m.UnansweredWaits.Load())
}

func (s scrape) messages(m *stats.Clients) {
	s.counter("messages_received_total", "PUBLISH packets from this node's clients.", m.In.Messages.Load())
	s.counter("messages_sent_total", "Deliveries to this node's clients.", m.Out.Messages.Load())
	s.counter("packets_received_total", "MQTT packets of any kind from this node's clients.", m.In.Packets.Load())
	s.counter("packets_sent_total", "MQTT packets of any kind to this node's clients.", m.Out.Packets.Load())
	s.counter("received_bytes_total", "Bytes of MQTT from this node's clients.", m.In.Bytes.Load())
	s.counter("sent_bytes_total", "Bytes of MQTT to this node's clients.", m.Out.Bytes.Load())

	for reason, count := range map[string]*meter.Counter{"denied": &m.Denied, "closing": &m.Skipped, "will-denied": &m.DeniedWills} {
		s.counter("dropped_publishes_total", "Publishes and wills that this node did not take.", count.Load(), label{"reason", reason})
	}
	s.counter("paced_publishes_total", "Publishes that waited for --max-publish-rate.", m.Paced.Load())

	for why := range m.Dropped {
		s.counter("dropped_deliveries_total", "Messages that matched a subscription and were not sent.", m.Dropped[why].Load(), label{"reason", stats.Drop(why).String()})
	}
	s.counter("resent_deliveries_total", "Deliveries that went again, with DUP, to a resumed session.", m.Resent.Load())
	s.latency("delivery_age_seconds", "From a message's commit time until it is sent, for the first of each write unless that is a retained value.", &m.Age)
	s.counter("stalls_total", "Times that a client took nothing for so long that its messages were left to the store.", m.Stalls.Load())
	s.latency("store_read_seconds", "Each read of the store for a subscriber: a page of its backlog, its retained values or its replay.", &m.Read)
}
