package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// checkPipe waits for pause, or until the reader closes its end, and then returns the pipe's state.
func checkPipe(fd int, isSocket bool, pause time.Duration) (state pipeState, err error) {
	// poll reports errors and hang-ups even if no events are requested.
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
	// When the reader closes a socket that has unread bytes, the kernel sets an error at this end and then drops them.
	_, err = unix.Poll(polled, 0)
	state.discarded = polled[0].Revents&unix.POLLERR != 0
	return state, err
}
