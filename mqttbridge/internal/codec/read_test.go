package codec_test

import (
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

func thenTimeout(input string) *codec.Reader {
	return codec.NewReader(io.MultiReader(strings.NewReader(input), iotest.ErrReader(os.ErrDeadlineExceeded)), maxSize)
}

func readAll(r *codec.Reader) (err error) {
	for err == nil {
		_, err = r.Read()
	}
	return err
}

func TestConnectionErrorsPassThrough(t *testing.T) {
	input := v5 + publish5("a") + packet(0x30, str("a"), none, strings.Repeat("x", 5*limits.KiB))
	for cut := range len(input) {
		if err := readAll(thenTimeout(input[:cut])); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("cut at %d: got %v, want the connection's error", cut, err)
		}
	}
}

func TestMaximumSizeCountsTheWholePacket(t *testing.T) {
	big := packet(0x30, str("a"), strings.Repeat("x", 200))
	if err := readAll(codec.NewReader(strings.NewReader(v311+big), len(big))); !errors.Is(err, io.EOF) {
		t.Errorf("at the limit: %v", err)
	}
	if _, code := refusal(t, codec.NewReader(strings.NewReader(v311+big), len(big)-1)); code.Code != packets.ErrPacketTooLarge.Code {
		t.Errorf("over the limit: 0x%02X %v", code.Code, code)
	}
}

func TestLargePayloadArrivesWhole(t *testing.T) {
	for _, size := range []int{4*limits.KiB - 3, 4*limits.KiB - 2, 16*limits.KiB - 2, 100_003} {
		payload := strings.Repeat("0123456", size)[:size]
		if got := last(t, v311+packet(0x30, str("a"), payload)).Message.Payload; string(got) != payload {
			t.Errorf("a payload of %d bytes came out changed, with %d", size, len(got))
		}
	}
}

func TestProbeConsumesNothing(t *testing.T) {
	for _, after := range []string{"", packet(0xC0)} {
		r := thenTimeout(v5 + after)
		if _, err := r.Read(); err != nil {
			t.Fatal(err)
		}
		if pipelined, err := r.Probe(); pipelined != (after != "") || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("before % x: Probe() = %v, %v", after, pipelined, err)
		}
		if _, err := r.Read(); (err == nil) != (after != "") {
			t.Errorf("reading % x after a probe: %v", after, err)
		}
	}
}

func TestMemoryFollowsTheBytesThatArrive(t *testing.T) {
	users := strings.Repeat(user("", ""), 300_000)
	for _, c := range []struct {
		name, input string
		refused     bool
	}{
		{"length without a body", v5 + "\x30\xff\xff\x7e", false},
		{"user properties in a PUBLISH", v5 + publish5("a", users), false},
		{"user properties in a CONNECT", connect5(users), true},
		{"user properties in a will", will5("a", users), true},
		{"filters", v311 + packet(0x82, id1, strings.Repeat(str("a")+"\x00", 300_000)), true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := readAll(newReader(c.input))
			runtime.ReadMemStats(&after)
			if errors.As(err, &packets.Code{}) != c.refused {
				t.Errorf("ended with %v, want refused = %v", err, c.refused)
			}
			if used, most := after.TotalAlloc-before.TotalAlloc, uint64(3*len(c.input)+128*limits.KiB); used > most {
				t.Errorf("%d bytes of input took %d of memory, want at most %d", len(c.input), used, most)
			}
		})
	}
}

func TestReadingMessagesAllocatesNothing(t *testing.T) {
	const runs = 100
	round := []string{
		packet(0x32, str("a/b"), id1, sized(alias(1), front, expiry7, back), "hi"),
		publish5("", alias(1)),
		packet(0x40, id1),
		packet(0x40, id1, "\x00", none),
	}
	r := newReader(v5 + strings.Repeat(strings.Join(round, ""), runs+1))
	read := func() {
		if _, err := r.Read(); err != nil {
			t.Fatal(err)
		}
	}
	read()
	allocations := testing.AllocsPerRun(runs, func() {
		for range round {
			read()
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations a round", allocations)
	}
}
