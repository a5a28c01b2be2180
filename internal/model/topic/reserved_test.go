package topic

import "testing"

func TestOnlyTheWholeFirstLevelIsReserved(t *testing.T) {
	for name, want := range map[string]bool{"$SYS": true, "$SYS/": true, "$SYS/#": true, "$SYSTEM/a": false, "$sys/a": false, "a/$SYS": false, "#": false, "$SYS/broker/connection/+/state": false} {
		if IsReserved(name) != want {
			t.Errorf("IsReserved(%q) is %t", name, !want)
		}
	}
}
