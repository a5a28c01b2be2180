package faultfs

import (
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/braidmq/braidmq/internal/platform/fsutil"
)

// Damage is one way to corrupt one file.
type Damage struct {
	Path, How string
	// original is what the file held, and damaged is nil if the damage is its deletion.
	original, damaged []byte
}

func (d Damage) String() string { return d.Path + " " + d.How }

// Do corrupts the file.
func (d Damage) Do(fsys vfs.FS) error {
	if d.damaged == nil {
		return fsys.Remove(d.Path)
	}
	return fsutil.WriteFile(fsys, d.Path, d.damaged)
}

// Undo puts the original file back.
func (d Damage) Undo(fsys vfs.FS) error { return fsutil.WriteFile(fsys, d.Path, d.original) }

// Damages lists ways to corrupt each file in dirs: deleting it, flipping a bit and cutting it short. Flips and
// cuts are at the first and last byte, and at about places others, or up to a thousand with -every-fault.
func Damages(fsys vfs.FS, places int, dirs ...string) (damages []Damage, _ error) {
	if *everyFault {
		places = 1000
	}
	for _, dir := range dirs {
		names, err := fsys.List(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(slices.Values(names)) {
			path := fsys.PathJoin(dir, name)
			sound, err := fsutil.ReadFile(fsys, path)
			if err != nil {
				return nil, err
			}
			damages = append(damages, Damage{path, "deleted", sound, nil})
			for at, stride := 0, len(sound)/(places+1)+1; at < len(sound); at++ {
				if at%stride == 0 || at == len(sound)-1 {
					flipped := slices.Clone(sound)
					flipped[at] ^= 1 << (at / stride % 8)
					damages = append(damages,
						Damage{path, fmt.Sprint("flipped at ", at), sound, flipped},
						Damage{path, fmt.Sprint("cut at ", at), sound, sound[:at]})
				}
			}
		}
	}
	return damages, nil
}
