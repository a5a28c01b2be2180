package consensus

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// bbolt trusts its file: on a bad page it faults, loops, or panics where nothing can recover, and
// on a bad meta page it silently goes back one transaction. So its pages are checked from outside.
const (
	pageHeader  = 16 // id, kind, count, overflow
	elementSize = 16
	metaSize    = 64
	// bucketHeader is a root page and a sequence. With a root of zero, the one page follows inline.
	bucketHeader = 16

	branchPage, leafPage = 1, 2
	isBucket             = 1
)

var native = binary.NativeEndian

// txID numbers bbolt's transactions.
type txID uint64

// pages is a bbolt file as one transaction left it.
type pages struct {
	file io.ReaderAt
	size uint64 // of one page
	// root is the page that lists the buckets, and end is the first that was never used.
	root, end uint64
	tx        txID
	// unchanged says that this transaction left the pages of the one before.
	unchanged bool
	seen      map[uint64]bool
}

// readPages wants both meta pages sound. A power loss cannot spoil one: it lies within one sector.
func readPages(file *os.File) (*pages, error) {
	newest, err := readMeta(file, 0)
	if err != nil {
		return nil, err
	}
	other, err := readMeta(file, newest.size)
	if err != nil {
		return nil, err
	}
	unchanged := other.root == newest.root
	if other.tx > newest.tx {
		newest = other
	}
	newest.unchanged = unchanged
	info, err := file.Stat()
	if err == nil && uint64(info.Size()) < newest.end*newest.size {
		err = fmt.Errorf("it was cut to %d bytes from at least %d", info.Size(), newest.end*newest.size)
	}
	return newest, err
}

func readMeta(file io.ReaderAt, offset uint64) (*pages, error) {
	var meta [metaSize]byte
	if _, err := file.ReadAt(meta[:], int64(offset+pageHeader)); errors.Is(err, io.EOF) {
		return nil, errors.New("it was cut short within its meta pages")
	} else if err != nil {
		return nil, err
	}
	sum := fnv.New64a()
	if sum.Write(meta[:56]); sum.Sum64() != native.Uint64(meta[56:]) {
		return nil, fmt.Errorf("the meta page at byte %d fails its checksum", offset)
	}
	return &pages{
		file: file, size: uint64(native.Uint32(meta[8:])), root: native.Uint64(meta[16:]),
		end: native.Uint64(meta[40:]), tx: txID(native.Uint64(meta[48:])),
	}, nil
}

// checkPages makes sure that bbolt can find every key of raft-boltdb's two buckets.
func checkPages(path string) (*pages, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	p, err := readPages(file)
	if err != nil {
		return nil, err
	}
	p.seen = map[uint64]bool{}
	buckets := []string{"conf", "logs"}
	err = p.walk(p.root, keyRange{}, func(flags uint32, name, bucket []byte) error {
		if flags != isBucket || len(bucket) < bucketHeader || len(buckets) == 0 || string(name) != buckets[0] {
			return fmt.Errorf("%.20q is none of its buckets", name)
		}
		buckets = buckets[1:]
		if root := native.Uint64(bucket); root != 0 {
			return p.walk(root, keyRange{}, checkEntryKey)
		}
		return p.walkPage(0, bucket[bucketHeader:], keyRange{}, checkEntryKey)
	})
	if err == nil && len(buckets) > 0 {
		err = fmt.Errorf("the bucket %q is missing", buckets[0])
	}
	return p, err
}

func checkEntryKey(flags uint32, key, _ []byte) error {
	if flags != 0 || len(key) != 8 {
		return fmt.Errorf("key %.20x with the flags %#x is no entry's", key, flags)
	}
	return nil
}

// keyRange is where a page's keys must lie for a search to find them. A nil end is none.
type keyRange struct{ start, end []byte }

type leafVisitor func(flags uint32, key, value []byte) error

func (p *pages) walk(id uint64, within keyRange, visit leafVisitor) error {
	if id < 2 || id >= p.end {
		return fmt.Errorf("it refers to page %d of %d", id, p.end)
	}
	var header [pageHeader]byte
	if _, err := p.file.ReadAt(header[:], int64(id*p.size)); err != nil {
		return err
	}
	count := 1 + uint64(native.Uint32(header[12:]))
	if native.Uint64(header[:]) != id || id+count > p.end {
		return fmt.Errorf("page %d has a wrong header", id)
	}
	for part := id; part < id+count; part++ {
		if p.seen[part] {
			return fmt.Errorf("page %d is used twice", part)
		}
		p.seen[part] = true
	}
	page := make([]byte, count*p.size)
	if _, err := p.file.ReadAt(page, int64(id*p.size)); err != nil {
		return err
	}
	return p.walkPage(id, page, within, visit)
}

func (p *pages) walkPage(id uint64, page []byte, within keyRange, visit leafVisitor) error {
	elements, ok := readElements(page)
	if !ok {
		return fmt.Errorf("page %d is malformed", id)
	}
	for i, e := range elements {
		own := keyRange{e.key, within.end}
		if i+1 < len(elements) {
			own.end = elements[i+1].key
		}
		var err error
		switch {
		case bytes.Compare(e.key, within.start) < 0 || own.end != nil && bytes.Compare(e.key, own.end) >= 0:
			err = fmt.Errorf("page %d has its keys out of order", id)
		case e.isLeaf:
			err = visit(e.flags, e.key, e.value)
		default:
			err = p.walk(e.child, own, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// element is a key with a value or, in a branch, with the page that starts there.
type element struct {
	isLeaf     bool
	flags      uint32
	key, value []byte
	child      uint64
}

func readElements(page []byte) (_ []element, ok bool) {
	if len(page) < pageHeader {
		return nil, false
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if kind != leafPage && (kind != branchPage || count == 0) || pageHeader+count*elementSize > len(page) {
		return nil, false
	}
	elements := make([]element, count)
	for i := range elements {
		e, rest := &elements[i], page[pageHeader+i*elementSize:]
		field := func(n int) uint64 { return uint64(native.Uint32(rest[4*n:])) }
		at, keySize, valueSize := field(0), field(1), uint64(0)
		if e.isLeaf = kind == leafPage; e.isLeaf {
			e.flags, at, keySize, valueSize = uint32(field(0)), field(1), field(2), field(3)
		} else {
			e.child = native.Uint64(rest[8:])
		}
		if keySize == 0 || at+keySize+valueSize > uint64(len(rest)) {
			return nil, false
		}
		e.key, e.value = rest[at:][:keySize], rest[at+keySize:][:valueSize]
	}
	return elements, true
}
