package mqttbridge

import "time"

// SetSysEvery comes before the first client.
func (b *Bridge) SetSysEvery(d time.Duration) { b.broker.Writers.SysEvery = d }
