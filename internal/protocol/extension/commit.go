package extension

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// Serial numbers the deliveries of one connection, from 1.
type Serial uint64

// Request commits messages. Those of this connection go by their serials, which positions
// that did not match do not interrupt. Any may go by its position.
type Request struct {
	Deliveries Ranges[Serial]         `json:"deliveries,omitempty"`
	Positions  Ranges[ident.Position] `json:"positions,omitempty"`
	// Release hands over lanes of Group that were asked to stop, after the commit.
	Group   string  `json:"group,omitempty"`
	Release []Grant `json:"release,omitempty"`
}

// Notice is all the lanes of one group that the connection now holds.
type Notice struct {
	Group  string  `json:"group"`
	Grants []Grant `json:"grants"`
}

// Grant is one holding of a lane.
type Grant struct {
	Lane  ident.Lane  `json:"lane"`
	Grant ident.Grant `json:"grant"`
	// Stop asks for the lane's release.
	Stop bool `json:"stop,omitempty"`
}

// Encode is the payload of r.
func (r Request) Encode() []byte { return encode(r) }

// Encode is the payload of n.
func (n Notice) Encode() []byte { return encode(n) }

func encode[T Request | Notice](body T) []byte {
	payload, _ := json.Marshal(body) // numbers and strings cannot fail
	return payload
}

// ParseRequest refuses what it does not know: to confirm that would promise too much.
func ParseRequest(payload []byte) (r Request, _ error) {
	if len(payload) > limits.CommitBytes {
		return r, fmt.Errorf("a commit cannot be over %d bytes", limits.CommitBytes)
	}
	if !bytes.HasPrefix(bytes.TrimSpace(payload), []byte("{")) { // the decoder would take null
		return r, errors.New("a commit is a JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return r, fmt.Errorf("a commit is a JSON object: %w", err)
	}
	if len(bytes.TrimSpace(payload[decoder.InputOffset():])) > 0 {
		return r, errors.New("a commit is one JSON object, with nothing after it")
	}
	return r, errors.Join(r.Deliveries.check(), r.Positions.check())
}

// Ranges is a set of numbers, as rising pairs of the first and the last.
type Ranges[T ~uint64] [][]T

// Merge gives the fewest ranges that hold just these numbers. It sorts them.
func Merge[T ~uint64](numbers []T) (rs Ranges[T]) {
	slices.Sort(numbers)
	for _, n := range numbers {
		if last := len(rs) - 1; last >= 0 && n-rs[last][1] <= 1 {
			rs[last][1] = n
		} else {
			rs = append(rs, []T{n, n})
		}
	}
	return rs
}

// Contains reports whether n is in the set.
func (rs Ranges[T]) Contains(n T) bool {
	i := sort.Search(len(rs), func(i int) bool { return rs[i][1] >= n })
	return i < len(rs) && rs[i][0] <= n
}

func (rs Ranges[T]) check() error {
	for i, r := range rs {
		if len(r) != 2 || r[0] == 0 || r[0] > r[1] || i > 0 && r[0] <= rs[i-1][1] {
			return errors.New("ranges are pairs of a first and a last number, from 1, that rise and do not overlap")
		}
	}
	return nil
}
