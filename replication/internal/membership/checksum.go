package membership

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/braidmq/braidmq/internal/model/wire"
)

var errChecksum = errors.New("it fails its checksum")

// withChecksum opens a JSON object with a checksum of every byte of its rest.
func withChecksum(rest []byte) []byte {
	return fmt.Appendf(nil, "{\n  \"checksum\": \"%08x\",%s", crc32.Checksum(rest, wire.Castagnoli), rest)
}

func (c *card) encode() ([]byte, error) {
	object, err := json.MarshalIndent(c, "", "  ")
	return withChecksum(append(bytes.TrimPrefix(object, []byte("{")), '\n')), err
}

func (c *card) decode(stored []byte) error {
	if _, rest, _ := bytes.Cut(stored, []byte(",")); !bytes.Equal(stored, withChecksum(rest)) {
		return errChecksum
	}
	return json.Unmarshal(stored, c)
}
