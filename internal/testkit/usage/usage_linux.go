package usage

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Of fails once the process has ended. It reads the process's CPU clock, since the ticks in
// /proc are too coarse for an idle broker.
func Of(pid int) (Usage, error) {
	const schedulerClock = 2 // as in clock_getcpuclockid(3)
	var cpu unix.Timespec
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err = errors.Join(err, unix.ClockGettime(int32(^pid<<3|schedulerClock), &cpu)); err != nil {
		return Usage{}, err
	}
	var size, resident, ofFiles int64
	if _, err := fmt.Sscan(string(statm), &size, &resident, &ofFiles); err != nil {
		return Usage{}, err
	}
	if resident == 0 {
		return Usage{}, errors.New("it has ended")
	}
	page := int64(os.Getpagesize())
	return Usage{time.Duration(cpu.Nano()), resident * page, (resident - ofFiles) * page}, nil
}
