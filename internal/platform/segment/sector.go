package segment

import (
	"encoding/binary"
	"hash/crc32"
	"net"
	"slices"
)

// A file consists of sectors, and a record takes one or more whole sectors, which may span files:
//
//	sector: CRC-32C (4) | address of the record that it belongs to, or 0 (8) | body (500)
//	record: length (8) | CRC-32C (4) | data
//
// A disk writes a sector whole or not at all, so after a power loss each one is old or new, and
// passes its checksum either way. A bad checksum is therefore always damage, even in the last record,
// while a torn record has a sector that names another record. The record's own checksum tells when
// its sectors come from two appends that were both torn at the same address.
const (
	pageSize     = 4096
	sectorSize   = 512
	sectorHeader = 12
	sectorBody   = sectorSize - sectorHeader
	recordHeader = 12
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// frameReader reads a record's header and parts in turn, without joining them first.
type frameReader = net.Buffers

// frame puts the record's header before its parts, and returns the size of both.
func frame(parts [][]byte) (_ frameReader, size int) {
	var sum uint32
	for _, part := range parts {
		size, sum = size+len(part), crc32.Update(sum, castagnoli, part)
	}
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(size)), sum)
	return append(frameReader{header}, parts...), recordHeader + size
}

// unframe returns the data of a record, given the bodies of its first sectors, if it ends in the last of them.
func unframe(bodies []byte) (data []byte, whole bool) {
	size := binary.BigEndian.Uint64(bodies)
	if room := uint64(len(bodies) - recordHeader); size > room || room-size >= sectorBody {
		return nil, false
	}
	data = bodies[recordHeader:][:size]
	return data, crc32.Checksum(data, castagnoli) == binary.BigEndian.Uint32(bodies[8:])
}

func sectorsFor(size int) Address { return Address((size + sectorBody - 1) / sectorBody) }

// fill makes the sectors for an offset in a file, from the next bytes of the record at owner.
func fill(sectors []byte, offset int, owner Address, record *frameReader) {
	for sector := range slices.Chunk(sectors, sectorSize) {
		binary.BigEndian.PutUint64(sector[crc32.Size:], uint64(owner))
		n, _ := record.Read(sector[sectorHeader:]) // The only error is the record's end.
		clear(sector[sectorHeader+n:])
		binary.BigEndian.PutUint32(sector, sectorSum(sector, offset))
		offset += sectorSize
	}
}

// sectorSum starts from the offset, so that a sound sector in the wrong place fails too.
func sectorSum(sector []byte, offset int) uint32 {
	return crc32.Update(uint32(offset), castagnoli, sector[crc32.Size:])
}

func isSound(sector []byte, offset int) bool {
	return binary.BigEndian.Uint32(sector) == sectorSum(sector, offset)
}

func ownerOf(sector []byte) Address { return Address(binary.BigEndian.Uint64(sector[crc32.Size:])) }
