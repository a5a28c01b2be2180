package segment

import (
	"encoding/binary"
	"hash/crc32"
	"net"
	"slices"
)

// A file of a sector log consists of sectors. A record takes one or more whole sectors, which may span files:
//
//	sector: CRC-32C (4) | owner: the address of the record that it belongs to, or 0 (8) | body (500)
//	record: length (8) | CRC-32C (4) | data
//
// The format relies on the disk to write a sector whole or not at all. After a power loss each sector
// is then old or new, and passes its checksum either way. A bad checksum is therefore always damage,
// even in the last record, while a torn record has a sector with another owner. The record's own
// checksum fails if its sectors come from two appends that were both torn at the same address.
const (
	pageSize     = 4096
	sectorSize   = 512
	sectorHeader = 12
	sectorBody   = sectorSize - sectorHeader
	// recordHeader is the common header, after four more bytes of the length.
	recordHeader = 4 + HeaderSize
)

// encodeRecord puts a header before the parts, without joining them, and returns the size of the whole.
func encodeRecord(parts [][]byte) (_ net.Buffers, size int) {
	header := make([]byte, recordHeader)
	size, _ = PutHeader(header[4:], 0, parts...)
	binary.BigEndian.PutUint64(header, uint64(size))
	return append(net.Buffers{header}, parts...), recordHeader + size
}

// decodeRecord returns the data of a record, given the bodies of its first sectors. The record is
// whole if it ends in the last of those and passes its checksum.
func decodeRecord(bodies []byte) (data []byte, whole bool) {
	size := binary.BigEndian.Uint64(bodies)
	if given := uint64(len(bodies) - recordHeader); size > given || given-size >= sectorBody {
		return nil, false
	}
	data = bodies[recordHeader:][:size]
	return data, CheckBody(bodies[4:], 0, data) == nil
}

func sectorsFor(size int) Address { return Address((size + sectorBody - 1) / sectorBody) }

// fill encodes the sectors that go at an offset in a file, from the next bytes of the record at owner.
func fill(sectors []byte, offset int, owner Address, record *net.Buffers) {
	for sector := range slices.Chunk(sectors, sectorSize) {
		binary.BigEndian.PutUint64(sector[crc32.Size:], uint64(owner))
		n, _ := record.Read(sector[sectorHeader:]) // The only error is the record's end.
		clear(sector[sectorHeader+n:])
		binary.BigEndian.PutUint32(sector, Checksum(uint32(offset), sector[crc32.Size:]))
		offset += sectorSize
	}
}

func isSound(sector []byte, offset int) bool {
	return binary.BigEndian.Uint32(sector) == Checksum(uint32(offset), sector[crc32.Size:])
}

func ownerOf(sector []byte) Address { return Address(binary.BigEndian.Uint64(sector[crc32.Size:])) }
