// Package raftnet is Raft's transport over the cluster port. It wraps the library's own, to remove
// some of its delays and to guard against its faults. Start at Transport.
//
//   - Followers hear of a commit at once, and with up to three voters a follower commits an entry as
//     it stores it (pipeline.go).
//   - In a quiet cluster, followers write an entry while the leader does (early.go).
//   - An election begins as soon as the leader's process is gone, and takes one round (elector.go, election.go).
//   - A follower that returns does not wait out a back-off (transport.go).
//
// # Faults of hashicorp/raft 1.7.3
//
// The numbers are those of the library's reports on GitHub. The last three have no known report.
//
//   - 695: A heartbeat raises the term outside the main thread, and replicas diverge. See SetHeartbeatHandler.
//   - 666: A follower of a later term renews the leader's lease. See noteHeartbeat.
//   - 612: A pipeline blocks for ever after a follower's refusal. See relayAnswers.
//   - 661: A vote takes two writes, and half of one goes to the previous candidate. See beginVote in raftlog.
//   - 696: A failed leadership transfer blocks all commits. consensus.Group.HandOver replaces it.
//   - 503: A leader whose disk hangs keeps its followers. See Config.DiskProblem.
//   - 697: A follower with a stale tail installs one snapshot for ever. See raftlog.Log.StartAfter and
//     limits.CommitsInFlight.
//   - 498: A future never resolves after a shutdown. See await and propose in consensus.
//   - 651: A snapshot longer than its stated size corrupts the connection. Here the size is that of the stream.
//   - 681: There is a data race when a peer's address changes. Here the address is the node's ID.
//   - A follower commits a stale tail beyond the request's entries, and replicas diverge. See screen.
//   - A deposed leader's sender reads the log while it is being replaced. See checkSend.
//   - A node that missed a promotion refuses to elect the new voter. See passAsVoter.
//
// Raft 1.7.3 and memberlist 0.6.0 build together with hashicorp/go-metrics 0.6.0 and armon/go-metrics 0.4.1, and their
// next releases do not. Upgrade them one at a time, never with go get -u. For Raft, see which faults remain, that it
// still sends only what the leader has stored (CompletesQuorum), which errors it cannot take from
// raftlog.Log.StoreLogs, and that it handles the Elector's own requests as before (dropLeader, callElection).
package raftnet
