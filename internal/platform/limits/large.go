package limits

// Large messages.
const (
	// WholeBytes is the largest payload that travels in one entry, from rules level 2. A larger
	// one goes in pieces of PieceBytes, two of which fit in a batch.
	WholeBytes = BatchBytes
	PieceBytes = BatchBytes/2 - KiB
	// CachedPayloadBytes bounds the payloads over a page that are kept for subscribers. The others
	// are sent from the store, a page at a time.
	CachedPayloadBytes = 32 * MiB
	// DirectBytes bounds the large packets that are read straight into memory. The others go to a
	// file first, and LoadedBytes bounds those that have been loaded from there. A larger one goes
	// alone. HTTP has as much again for its bodies.
	DirectBytes = 20 * MiB
	LoadedBytes = 16 * MiB
)
