package topic_test

import (
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/topic"
)

// The examples of MQTT 5.0, section 4.7.
func TestSpecificationsExamples(t *testing.T) {
	for _, c := range []struct {
		clause, filter  string
		matches, misses []string
	}{
		{"4.7.1.2", "sport/tennis/player1/#",
			[]string{"sport/tennis/player1", "sport/tennis/player1/ranking", "sport/tennis/player1/score/wimbledon"},
			[]string{"sport/tennis", "sport/tennis/player10"}},
		{"4.7.1.2", "sport/#", []string{"sport", "sport/"}, []string{"sports"}},
		{"4.7.1.3", "sport/tennis/+", []string{"sport/tennis/player1", "sport/tennis/player2"}, []string{"sport/tennis/player1/ranking"}},
		{"4.7.1.3", "sport/+", []string{"sport/"}, []string{"sport"}},
		{"4.7.1.3", "+/+", []string{"/finance"}, nil},
		{"4.7.1.3", "/+", []string{"/finance"}, nil},
		{"4.7.1.3", "+", []string{"finance"}, []string{"/finance"}},
		{"4.7.2", "#", []string{"sport", "/", "a/$b"}, []string{"$SYS", "$SYS/monitor"}},
		{"4.7.2", "+/monitor/Clients", []string{"SYS/monitor/Clients"}, []string{"$SYS/monitor/Clients"}},
		{"4.7.2", "$SYS/#", []string{"$SYS/monitor/Clients"}, nil},
		{"4.7.2", "$SYS/monitor/+", []string{"$SYS/monitor/Clients"}, nil},
		{"4.7.3", "ACCOUNTS", []string{"ACCOUNTS"}, []string{"Accounts"}},
		{"4.7.3", "Accounts payable", []string{"Accounts payable"}, nil},
		{"4.7.3", "finance", nil, []string{"/finance", "finance/"}},
	} {
		var index topic.Index[string]
		index.Set(c.filter, c.filter)
		for want, names := range map[bool][]string{true: c.matches, false: c.misses} {
			for _, name := range names {
				if alone, indexed := topic.Match(c.filter, name), len(matches(&index, name)) == 1; alone != want || indexed != want {
					t.Errorf("%s: %q on %q: Match says %t and Index %t, want %t", c.clause, c.filter, name, alone, indexed, want)
				}
			}
		}
	}
}

func TestChecks(t *testing.T) {
	for _, c := range []struct {
		texts        []string
		name, filter bool
	}{
		{[]string{"a", "/", "a//b", "a b", "$SYS", "é", strings.Repeat("a", 65535)}, true, true},
		{[]string{"#", "+", "sport/tennis/#", "+/tennis/#", "sport/+/player1", "/#"}, false, true},
		// [MQTT-4.7.1-1], [MQTT-4.7.1-2]
		{[]string{"sport/tennis#", "sport/tennis/#/ranking", "#/", "##", "sport+", "+sport", "++"}, false, false},
		{[]string{"$share/g/#", "$share/g/+/a"}, false, true},
		{[]string{"$share", "$share/g/a", "$share/g//", "$shared//"}, true, true},
		// [MQTT-4.8.2-1], [MQTT-4.8.2-2]
		{[]string{"$share/", "$share/g", "$share/g/", "$share//a"}, true, false},
		{[]string{"$share/#", "$share/+/a", "$share/g#/a", "$share/g/a#", "$share/g/#/a"}, false, false},
		// [MQTT-4.7.3-1], [MQTT-4.7.3-2], [MQTT-4.7.3-3], [MQTT-1.5.4-1]
		{[]string{"", "a\x00", strings.Repeat("a", 65536), "\xff", "\xed\xa0\x80"}, false, false},
	} {
		for _, text := range c.texts {
			if err := topic.CheckName(text); (err == nil) != c.name {
				t.Errorf("CheckName(%.30q) = %v", text, err)
			}
			if err := topic.CheckFilter(text); (err == nil) != c.filter {
				t.Errorf("CheckFilter(%.30q) = %v", text, err)
			}
		}
	}
}

func TestSharedGivesTheFilterBehindTheName(t *testing.T) {
	for pattern, want := range map[string]string{
		"$share/g/a/#": "a/#", "$share/g//": "/", "$share/g/$SYS/#": "$SYS/#", "$share/g/$share/h/a": "$share/h/a",
		"a/b": "", "$share": "", "$shared/g/a": "", "$SHARE/g/a": "", "/$share/g/a": "",
	} {
		if filter, shared := topic.Shared(pattern); filter != want || shared != (want != "") {
			t.Errorf("Shared(%q) = %q, %t; want %q", pattern, filter, shared, want)
		}
	}
}

// The store looks for a filter's topics under its prefix alone.
func TestEveryMatchStartsWithThePrefix(t *testing.T) {
	for _, filter := range allFilters {
		for _, name := range allNames {
			if prefix := topic.Prefix(filter); topic.Match(filter, name) && !strings.HasPrefix(name, prefix) {
				t.Errorf("%q matches %q, which does not start with %q", filter, name, prefix)
			}
		}
	}
	for filter, want := range map[string]string{"a/b": "a/b", "a/+/c": "a/", "a/b/#": "a/b", "#": ""} {
		if got := topic.Prefix(filter); got != want {
			t.Errorf("Prefix(%q) = %q, want %q", filter, got, want)
		}
	}
}
