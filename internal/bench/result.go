package bench

// Result is what one run measured. docs/bench.md describes each field.
type Result struct {
	Spec
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`

	Published    uint64 `json:"published"`
	Acknowledged uint64 `json:"acknowledged"`
	Delivered    uint64 `json:"delivered"`
	Lost         uint64 `json:"lost"`
	Undrained    uint64 `json:"undrained"`
	Repeated     uint64 `json:"repeated"`
	Reordered    uint64 `json:"reordered"`

	Connected uint64 `json:"connected,omitempty"`
	Failed    uint64 `json:"failed,omitempty"`
	Failure   string `json:"failure,omitempty"`

	Retries uint64 `json:"retries,omitempty"`

	ReconnectSeconds float64 `json:"reconnect_seconds,omitempty"`
	PauseSeconds     float64 `json:"pause_seconds,omitempty"`
	Reconnects       uint64  `json:"reconnects,omitempty"`

	Latency       *Percentiles `json:"latency_ms,omitempty"`
	TimerLateness *Percentiles `json:"timer_lateness_ms,omitempty"`

	CPUSeconds   float64 `json:"generator_cpu_seconds"`
	SessionsLeft int     `json:"sessions_left"`
	RetainedLeft uint64  `json:"retained_left,omitempty"`
	ClientPrefix string  `json:"client_prefix"`
}

// Percentiles are in milliseconds.
type Percentiles struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

// Operations returns what the workload measures: deliveries, or else the clients that connected.
func (r Result) Operations() uint64 { return r.Delivered + r.Connected }

// Phase is a part of a run.
type Phase string

// The phases, in their order. No workload has them all.
const (
	Connecting   Phase = "connecting"
	Publishing   Phase = "publishing"
	Draining     Phase = "draining"
	Reconnecting Phase = "reconnecting"
	Cleaning     Phase = "cleaning up"
)

// Progress is how far a run has come.
type Progress struct {
	Phase                                    Phase
	Connected, Published, Delivered, Removed uint64
}

// Observer follows a run. Any of its functions may be nil.
type Observer struct {
	// Progress is called once a second, on a goroutine of its own.
	Progress func(Progress)
	// Began and Ended are called just before and after the timed part. The run waits for them, with its clients connected.
	Began, Ended func()
}
