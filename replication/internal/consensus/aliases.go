package consensus

import "github.com/braidmq/braidmq/replication/internal/raftlog"

// Log is the Raft log that a Group runs on.
type Log = raftlog.Log

// OpenLog opens it.
var OpenLog = raftlog.Open
