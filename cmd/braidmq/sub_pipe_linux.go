package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// checkPipe pauses, unless the reader has gone, and then returns the pipe's state.
func checkPipe(fd int, isSocket bool, pause time.Duration) (state pipeState, err error) {
	// Errors and hang-ups are reported without being asked for.
	polled := []unix.PollFd{{Fd: int32(fd)}}
	if _, err := unix.Ppoll(polled, new(unix.NsecToTimespec(pause.Nanoseconds())), nil); err != nil {
		return state, err
	}
	state.closed = polled[0].Revents != 0
	request := uint(unix.TIOCINQ) // also known as FIONREAD
	if isSocket {
		request = unix.SIOCOUTQ
	}
	unread, err := unix.IoctlGetUint32(fd, request)
	state.unread = int(unread)
	if err != nil || !isSocket {
		return state, err
	}
	// A socket that is closed with unread bytes sets an error at this end, and then drops them.
	_, err = unix.Poll(polled, 0)
	state.discarded = polled[0].Revents&unix.POLLERR != 0
	return state, err
}
