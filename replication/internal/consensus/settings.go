package consensus

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// settings is the only writer of Raft's reloadable configuration. Raft replaces that as a whole,
// so two goroutines that each changed one field could undo each other's change.
type settings struct {
	mu   sync.Mutex
	raft *raft.Raft
}

// setTrailingLogs sets how many entries the next compaction leaves.
func (s *settings) setTrailingLogs(entries uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	config := s.raft.ReloadableConfig()
	config.TrailingLogs = entries
	return s.raft.ReloadConfig(config)
}

// setTimeout sets how long this node waits for a leader, and for an election.
func (s *settings) setTimeout(timeout time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.raft.ReloadConfig(withTimeout(s.raft.ReloadableConfig(), timeout))
}

// fireTimer makes a follower check now whether its leader is overdue. Raft does that when its timeout
// is lowered, so fireTimer raises the timeout and then puts it back.
func (s *settings) fireTimer() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	config := s.raft.ReloadableConfig()
	return errors.Join(s.raft.ReloadConfig(withTimeout(config, 2*config.HeartbeatTimeout)), s.raft.ReloadConfig(config))
}

func withTimeout(config raft.ReloadableConfig, timeout time.Duration) raft.ReloadableConfig {
	config.HeartbeatTimeout, config.ElectionTimeout = timeout, timeout
	return config
}
