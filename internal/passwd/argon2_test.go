package passwd

import (
	"bytes"
	"runtime/metrics"
	"testing"

	"golang.org/x/crypto/argon2"
)

func FuzzArgon2idAgreesWithTheLibrary(f *testing.F) {
	f.Add("secret", "sixteen byte salt", uint8(2), uint16(4095), uint8(1), uint8(16))
	f.Add("", "s", uint8(0), uint16(0), uint8(254), uint8(48))
	f.Add("secret", "salt", uint8(1), uint16(1000), uint8(6), uint8(49))
	f.Add("secret", "salt", uint8(3), uint16(70), uint8(3), uint8(112))
	f.Fuzz(func(t *testing.T, password, salt string, passes uint8, memory uint16, lanes, size uint8) {
		rounds, kib, threads, length := uint32(passes%4)+1, uint32(memory%4096)+1, lanes%255+1, uint32(size)+16
		got := argon2id([]byte(password), []byte(salt), rounds, kib, threads, length)
		if want := argon2.IDKey([]byte(password), []byte(salt), rounds, kib, threads, length); !bytes.Equal(got, want) {
			t.Errorf("m=%d,t=%d,p=%d gives %x, want %x", kib, rounds, threads, got, want)
		}
	})
}

func TestAHashDoesNotStartAGoroutineForEachLane(t *testing.T) {
	started := func() uint64 {
		sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	h, before := Hash{scheme: Argon2id, rounds: 1, memory: 4096, threads: 255, salt: []byte("salt"), sum: make([]byte, 32)}, started()
	if h.compute("secret"); started()-before >= uint64(h.threads) {
		t.Errorf("one hash started %d goroutines", started()-before)
	}
}
