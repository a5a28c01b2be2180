package faultfs

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

const sectorBytes = 512

var everyFault = flag.Bool("every-fault", false, "try every disk fault, and not a sample")

// InSample reports whether a test should try the case with this number. It picks about one case in oneIn,
// and the same ones in every run. With -every-fault it picks them all.
func InSample(number, oneIn int) bool {
	return *everyFault || rand.New(rand.NewPCG(uint64(number), 0)).IntN(oneIn) == 0
}

// Loss is what a power loss does to all that is not synced.
type Loss string

// Unsynced data is gone, torn or kept. A torn file has any length from its old to its new one, and each sector is old or new.
const (
	Gone Loss = "gone"
	Torn Loss = "torn"
	Kept Loss = "kept"
)

// Losses lists them all.
var Losses = []Loss{Gone, Torn, Kept}

// Frozen is a Disk while nothing changes it.
type Frozen Disk

// PowerLoss returns a copy of the disk as a power loss would leave it. The unsynced new names
// survive all together or not at all, as in a file system with a journal. A removal that is not synced is undone.
func (d *Frozen) PowerLoss(loss Loss, seed uint64) vfs.FS {
	if loss == Gone {
		return d.mem.CrashClone(vfs.CrashCloneCfg{})
	}
	random := rand.New(rand.NewPCG(seed, uint64(d.ops)))
	left := d.mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: random})
	if loss == Torn {
		for _, path := range slices.Sorted(maps.Keys(d.synced)) {
			content, err := fsutil.ReadFile(left, path)
			if err == nil {
				err = fsutil.WriteFile(left, path, tear(d.synced[path], content, random))
			}
			if err != nil {
				panic(err) // The file exists, and is in memory.
			}
		}
	}
	return left
}

func tear(old, content []byte, random *rand.Rand) []byte {
	if random.IntN(2) == 0 {
		content = content[:len(old)+random.IntN(len(content)-len(old)+1)]
	}
	for at := 0; at < len(content); at += sectorBytes {
		if sector := content[at:min(at+sectorBytes, len(content))]; random.IntN(3) == 0 {
			clear(sector)
			copy(sector, old[min(at, len(old)):])
		}
	}
	return content
}
