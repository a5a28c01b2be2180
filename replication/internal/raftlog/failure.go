package raftlog

import (
	"errors"
	"fmt"

	"github.com/braidmq/braidmq/internal/platform/damage"
	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Err is nil until the Log finds damage, or a write fails for any reason but lack of space. From
// then on the Log takes no entry and no vote.
func (l *Log) Err() error {
	if cause := l.failure.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (l *Log) fail(cause error) error {
	l.failure.CompareAndSwap(nil, &cause)
	return l.Err()
}

// afterWrite marks the Log as full if a write lacked space, and fails it after any other error.
func (l *Log) afterWrite(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, damage.Err):
		return l.fail(err)
	case fsutil.IsFull(err):
		l.SetFull(err)
		return err
	}
	return l.fail(fmt.Errorf("cannot write or sync the Raft log %s (%s): see to the disk, and start the node again", l.path, err.Error()))
}

func damaged(path, format string, args ...any) error {
	return damage.In(path, fmt.Errorf(format, args...))
}

// Full is the error that found the disk full, or nil. Until SetFull(nil), the Log takes no entry and no vote.
func (l *Log) Full() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.full
}

// SetFull says that some write has found the disk full or, with nil, that there is space again.
func (l *Log) SetFull(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.full = cause
	l.fullChanged.Notify()
}

// RetryWhileFull calls write, which must write to this Log, again after each SetFull(nil) while it finds the disk full.
func (l *Log) RetryWhileFull(write func() error) error {
	err := write()
	for fsutil.IsFull(err) {
		l.mu.Lock()
		full, stopping, changed := l.full, l.stopping, l.fullChanged.Changed()
		l.mu.Unlock()
		switch {
		case stopping:
			return err
		case full == nil:
			err = write()
		default:
			<-changed
		}
	}
	return err
}

// StopWaiting makes RetryWhileFull give up, now and from now on. Raft cannot shut down while a write waits.
func (l *Log) StopWaiting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopping = true
	l.fullChanged.Notify()
}
