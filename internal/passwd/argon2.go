package passwd

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"golang.org/x/crypto/argon2"
	"golang.org/x/crypto/blake2b"
)

// The numbers of RFC 9106.
const (
	argonType     = 2 // Argon2id
	slicesPerPass = 4
	blockWords    = 128
	blockBytes    = 8 * blockWords
)

type block [blockWords]uint64

// argon2id computes an Argon2id hash on one core. The library runs each lane on a goroutine of its own, so a
// hash with several lanes would take every core from the node. Those are computed here, lane after lane.
func argon2id(password, salt []byte, passes, memory uint32, lanes uint8, size uint32) []byte {
	if lanes == 1 {
		return argon2.IDKey(password, salt, passes, memory, lanes, size)
	}
	m := matrix{passes: uint64(passes), lanes: uint64(lanes), segment: max(uint64(memory)/(slicesPerPass*uint64(lanes)), 2)}
	columns := slicesPerPass * m.segment
	m.blocks = make([]block, m.lanes*columns)
	// The last two words are the lengths of the secret and of the associated data.
	seed := blake2b.Sum512(slices.Concat(words(uint32(lanes), size, memory, passes, argon2.Version, argonType),
		words(uint32(len(password))), password, words(uint32(len(salt))), salt, words(0, 0)))
	for lane := range m.lanes {
		for column := range uint64(2) {
			first := longHash(slices.Concat(seed[:], words(uint32(column), uint32(lane))), blockBytes)
			_, _ = binary.Decode(first, binary.LittleEndian, m.blocks[lane*columns+column][:]) // The sizes are equal.
		}
	}
	for pass := range m.passes {
		for slice := range uint64(slicesPerPass) {
			for lane := range m.lanes {
				m.fillSegment(pass, slice, lane)
			}
		}
	}
	var last block
	for lane := range m.lanes {
		for i, word := range &m.blocks[(lane+1)*columns-1] {
			last[i] ^= word
		}
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, last[:]) // Words have a fixed size.
	return longHash(encoded, int(size))
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint32(b, v)
	}
	return b
}

// longHash is the function H' of the RFC's section 3.3.
func longHash(input []byte, size int) (sum []byte) {
	input = append(words(uint32(size)), input...)
	for size-len(sum) > blake2b.Size {
		link := blake2b.Sum512(input)
		sum, input = append(sum, link[:blake2b.Size/2]...), link[:]
	}
	last, _ := blake2b.New(size-len(sum), nil) // The size is from 1 to blake2b.Size.
	last.Write(input)
	return last.Sum(sum)
}

// matrix holds its lanes one after another. Each lane has a segment of blocks for each slice.
type matrix struct {
	blocks                 []block
	passes, lanes, segment uint64
}

// fillSegment chooses the blocks that it refers to as the RFC's section 3.4 says.
func (m matrix) fillSegment(pass, slice, lane uint64) {
	columns := slicesPerPass * m.segment
	// The blocks that are complete in every lane begin at the column oldest.
	oldest, complete := uint64(0), slice*m.segment
	if pass > 0 {
		oldest, complete = (slice+1)*m.segment, columns-m.segment
	}
	var addresses block
	for i := range m.segment {
		isIndependent := pass == 0 && slice < slicesPerPass/2
		if isIndependent && i%blockWords == 0 {
			var zero, inner block
			inner.addCompressed(&zero, &block{pass, lane, slice, uint64(len(m.blocks)), m.passes, argonType, i/blockWords + 1})
			addresses = block{}
			addresses.addCompressed(&zero, &inner)
		}
		column := slice*m.segment + i
		if pass == 0 && column < 2 {
			continue
		}
		previous := &m.blocks[lane*columns+(column+columns-1)%columns]
		random := previous[0]
		if isIndependent {
			random = addresses[i%blockWords]
		}
		from, choices := (random>>32)%m.lanes, complete
		if complete == 0 || from == lane {
			from, choices = lane, complete+i-1
		} else if i == 0 {
			choices--
		}
		low := uint64(uint32(random))
		back := choices * (low * low >> 32) >> 32
		m.blocks[lane*columns+column].addCompressed(previous, &m.blocks[from*columns+(oldest+choices-1-back)%columns])
	}
}

// addCompressed XORs b with the function G of the RFC's section 3.5.
func (b *block) addCompressed(x, y *block) {
	var r block
	for i := range r {
		r[i] = x[i] ^ y[i]
		b[i] ^= r[i]
	}
	for row := range 8 {
		permute((*[16]uint64)(r[16*row:]))
	}
	for column := range 8 {
		var v [16]uint64
		for row := range 8 {
			v[2*row], v[2*row+1] = r[16*row+2*column], r[16*row+2*column+1]
		}
		permute(&v)
		for row := range 8 {
			b[16*row+2*column] ^= v[2*row]
			b[16*row+2*column+1] ^= v[2*row+1]
		}
	}
}

// permute is the function P of the RFC's section 3.6. It mixes the columns of a square of words, and then its diagonals.
func permute(v *[16]uint64) {
	for shift := range 2 {
		for i := range 4 {
			j, k, l := 4+(i+shift)&3, 8+(i+2*shift)&3, 12+(i+3*shift)&3
			a, b, c, d := v[i], v[j], v[k], v[l]
			a, d = mix(a, b, d, 32)
			c, b = mix(c, d, b, 24)
			a, d = mix(a, b, d, 16)
			c, b = mix(c, d, b, 63)
			v[i], v[j], v[k], v[l] = a, b, c, d
		}
	}
}

func mix(x, y, z uint64, rotation int) (newX, newZ uint64) {
	x += y + 2*uint64(uint32(x))*uint64(uint32(y))
	return x, bits.RotateLeft64(z^x, -rotation)
}
