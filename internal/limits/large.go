package limits

// Large messages.
const (
	// WholeBytes is the largest payload that travels in one entry, from rules level 2. A larger
	// one goes in pieces of PieceBytes, two of which fit in a batch.
	WholeBytes = BatchBytes
	PieceBytes = BatchBytes/2 - KiB
	// StagedBytes bounds the pieces that apply keeps for one origin. It is MQTT's largest packet,
	// and belongs to rules level 2.
	StagedBytes = 256 * MiB
)
