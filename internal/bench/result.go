package bench

// Result is what one run measured. docs/bench.md describes each field.
type Result struct {
	Spec
	// Seconds is the length of the timed part, and PerSecond is Operations divided by that.
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`

	Published    uint64 `json:"published"`
	Acknowledged uint64 `json:"acknowledged"`
	// Delivered counts each message once for each subscriber that got it. The next four fields count in the same way.
	Delivered uint64 `json:"delivered"`
	// Lost counts messages that were acknowledged (at QoS 0, sent) and had not arrived when the broker fell silent.
	Lost uint64 `json:"lost"`
	// Undrained replaces Lost if time ran out while deliveries were still arriving.
	Undrained uint64 `json:"undrained"`
	Repeated  uint64 `json:"repeated"`
	Reordered uint64 `json:"reordered"`

	// Connected and Failed count the clients of [Connect]. Failure is the error of the first that failed.
	Connected uint64 `json:"connected,omitempty"`
	Failed    uint64 `json:"failed,omitempty"`
	Failure   string `json:"failure,omitempty"`

	// PauseSeconds is the longest that a publisher of [Pause] went without an acknowledgement.
	PauseSeconds float64 `json:"pause_seconds,omitempty"`
	Reconnects   uint64  `json:"reconnects,omitempty"`

	// Latency is from publish to delivery, or from dial to SUBACK. [Backlog] has none.
	Latency *Percentiles `json:"latency_ms,omitempty"`
	// TimerLateness is how late the generator woke for messages at a set rate. Latency does not include it.
	TimerLateness *Percentiles `json:"timer_lateness_ms,omitempty"`

	// CPUSeconds is the CPU time that this process used in the timed part.
	CPUSeconds float64 `json:"generator_cpu_seconds"`
	// SessionsLeft counts the persistent sessions that may still be on the broker.
	SessionsLeft int `json:"sessions_left"`
	// ClientPrefix starts each of the run's client ids.
	ClientPrefix string `json:"client_prefix"`
}

// Percentiles are in milliseconds.
type Percentiles struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

// Operations returns what the workload measures: deliveries, or for [Connect] the clients that connected.
func (r Result) Operations() uint64 { return r.Delivered + r.Connected }

// Phase is a part of a run.
type Phase string

// The phases, in their order. No workload has them all.
const (
	Connecting Phase = "connecting"
	Publishing Phase = "publishing"
	Draining   Phase = "draining"
	Cleaning   Phase = "removing sessions"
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
