//go:build race

package poll

import (
	"errors"
	"syscall"
)

// Only the Read and Write of package syscall tell the race detector that what a client did before it
// sent a packet comes before what the server does with that packet.

func receive(fd int32, p []byte) (int, syscall.Errno) { return withErrno(syscall.Read(int(fd), p)) }
func send(fd int32, p []byte) (int, syscall.Errno)    { return withErrno(syscall.Write(int(fd), p)) }

func withErrno(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}
