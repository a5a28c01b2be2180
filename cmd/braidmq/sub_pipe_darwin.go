package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// checkPipe waits for pause, and then returns the pipe's state. macOS reports a pipe's unread bytes as its size, but
// only while the pipe has a reader. It does not report a socket's unread bytes, so a socket counts as empty.
func checkPipe(fd int, isSocket bool, pause time.Duration) (state pipeState, err error) {
	if isSocket {
		return state, nil
	}
	time.Sleep(pause)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return state, err
	}
	polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
	_, err = unix.Poll(polled, 0)
	closed := polled[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
	return pipeState{unread: int(info.Size), closed: closed, discarded: closed}, err
}
