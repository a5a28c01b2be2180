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

// CommitRequest asks the broker to commit messages. It can name any message by its position, and a delivery of this
// connection by its serial. Serials give fewer ranges, because they have no gaps for messages that did not match.
type CommitRequest struct {
	Deliveries Ranges[Serial]         `json:"deliveries,omitempty"`
	Positions  Ranges[ident.Position] `json:"positions,omitempty"`
	// Release lists lanes of Group that the client was asked to stop, and gives up after this commit.
	Group   string  `json:"group,omitempty"`
	Release []Grant `json:"release,omitempty"`
}

// GrantNotice lists all the lanes of one group that the connection now holds.
type GrantNotice struct {
	Group  string  `json:"group"`
	Grants []Grant `json:"grants"`
}

// Grant is one member's hold on a lane.
type Grant struct {
	Lane  ident.Lane  `json:"lane"`
	Grant ident.Grant `json:"grant"`
	// Stop asks the client to release the lane.
	Stop bool `json:"stop,omitempty"`
}

// Encode returns r as the payload of a PUBLISH.
func (r CommitRequest) Encode() []byte { return encode(r) }

// Encode returns n as the payload of a PUBLISH.
func (n GrantNotice) Encode() []byte { return encode(n) }

func encode[T CommitRequest | GrantNotice](body T) []byte {
	payload, _ := json.Marshal(body) // Numbers and strings always encode.
	return payload
}

// ParseRequest parses a commit request. It refuses unknown fields, because the broker's confirmation would
// promise something that it has not done.
func ParseRequest(payload []byte) (r CommitRequest, _ error) {
	if len(payload) > limits.CommitBytes {
		return r, fmt.Errorf("a commit cannot be over %d bytes", limits.CommitBytes)
	}
	if !bytes.HasPrefix(bytes.TrimSpace(payload), []byte("{")) { // The decoder would also accept null.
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

// Ranges is a set of numbers, held as pairs of a first and a last number in rising order.
type Ranges[T ~uint64] [][]T

// Merge returns the fewest ranges that hold exactly these numbers. It sorts numbers in place.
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
