package link

import (
	"errors"
	"testing"

	"github.com/eclipse/paho.golang/packets"
)

func TestBusyNodeIsTriedAgainAndAWrongPasswordIsNot(t *testing.T) {
	for code, want := range map[byte]bool{packets.ConnackServerBusy: false, packets.ConnackBadUsernameOrPassword: true} {
		if _, got := errors.AsType[fatalError](refusalError(code, new(packets.Properties), false)); got != want {
			t.Errorf("CONNACK %#x: fatal is %t", code, got)
		}
	}
}
