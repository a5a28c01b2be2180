package segment

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/braidmq/braidmq/internal/platform/damage"
)

// HeaderSize is the size of the header that each of the logs stores with a record's body:
//
//	length of the body (4) | CRC-32C of the body (4)
const HeaderSize = 8

// ErrChecksum is CheckBody's error for a body that has the right length and the wrong bytes.
var ErrChecksum = fmt.Errorf("%w: checksum mismatch", damage.Err)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the CRC-32C of data, starting from a seed. If the seed says where the data
// belongs, sound data in the wrong place fails its check too.
func Checksum(seed uint32, data []byte) uint32 { return crc32.Update(seed, castagnoli, data) }

// PutHeader fills in the header of a body that is given in parts, and returns the body's size and checksum.
func PutHeader(header []byte, seed uint32, parts ...[]byte) (size int, sum uint32) {
	sum = seed
	for _, part := range parts {
		if len(part) > 0 {
			size, sum = size+len(part), Checksum(sum, part)
		}
	}
	binary.BigEndian.PutUint64(header, uint64(size)<<32|uint64(sum))
	return size, sum
}

// BodySize is the length that a header gives.
func BodySize(header []byte) uint32 { return binary.BigEndian.Uint32(header) }

// CheckBody fails unless body is the one that the header was made for.
func CheckBody(header []byte, seed uint32, body []byte) error {
	switch {
	case BodySize(header) != uint32(len(body)):
		return fmt.Errorf("%w: wrong length", damage.Err)
	case binary.BigEndian.Uint32(header[4:]) != Checksum(seed, body):
		return ErrChecksum
	}
	return nil
}
