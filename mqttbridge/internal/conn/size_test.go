package conn

import (
	"testing"
	"unsafe"
)

// The allocator's next size class takes 128 bytes more for each connection.
func TestConnectionFitsItsSizeClass(t *testing.T) {
	const sizeClass, header = 896, 8
	if size := unsafe.Sizeof(connection{}); size+header > sizeClass {
		t.Errorf("a connection takes %d bytes, want at most %d", size, sizeClass-header)
	}
}
