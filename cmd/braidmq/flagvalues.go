package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
)

// flagValue is a pflag.Value whose errors say what the flag wants, in place of a parser's error.
type flagValue struct {
	kind string
	get  func() string
	set  func(text string) error
	// accumulates means that a repeated flag adds to its value.
	accumulates bool
	// refusesEmpty means that empty text is an error also in the environment and the configuration file, where it is
	// otherwise ignored. An unset shell variable must not silently turn off a security setting.
	refusesEmpty bool
}

func (v flagValue) Type() string          { return v.kind }
func (v flagValue) String() string        { return v.get() }
func (v flagValue) Set(text string) error { return v.set(text) }

// newValue returns a flagValue that stores the result of parse in a variable, unless parse fails.
func newValue[T any](to *T, kind string, parse func(text string) (T, error)) flagValue {
	set := func(text string) error {
		parsed, err := parse(text)
		if err == nil {
			*to = parsed
		}
		return err
	}
	return flagValue{kind: kind, set: set, get: func() string { return fmt.Sprint(*to) }}
}

// require returns nil for a valid value, and otherwise an error that describes one.
func require(isValid bool, description string) error {
	if isValid {
		return nil
	}
	return errors.New("want " + description)
}

func isList(f *pflag.Flag) bool {
	own, _ := f.Value.(flagValue)
	_, isSlice := f.Value.(pflag.SliceValue)
	return own.accumulates || isSlice
}

func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func addressList(to *[]string) flagValue {
	v := newValue(to, "addresses", func(text string) ([]string, error) { return append(*to, splitList(text)...), nil })
	v.accumulates, v.get = true, func() string { return strings.Join(*to, ",") }
	return v
}

// listenOn fills a listener's setting in node.Config. The first use of the flag replaces the default.
func listenOn(to *string) flagValue {
	var given []string
	v := newValue(to, "string", func(text string) (string, error) {
		given = append(given, splitList(text)...)
		return strings.Join(given, ","), nil
	})
	v.accumulates = true
	return v
}

// networkList takes networks in CIDR notation, and single IP addresses.
func networkList(to *[]netip.Prefix) flagValue {
	v := newValue(to, "networks", func(text string) ([]netip.Prefix, error) {
		networks, words := *to, splitList(text)
		isValid := len(words) > 0
		for _, word := range words {
			network, err := netip.ParsePrefix(word)
			if addr, addrErr := netip.ParseAddr(word); addrErr == nil {
				network, err = addr.Prefix(addr.BitLen())
			}
			networks, isValid = append(networks, network), isValid && err == nil
		}
		return networks, require(isValid, "IP addresses or networks, such as 10.0.0.5 or 10.0.0.0/24")
	})
	v.accumulates, v.refusesEmpty = true, true
	v.get = func() string { return strings.Trim(fmt.Sprint(*to), "[]") }
	return v
}

func nonEmpty(to *string, kind, description string) flagValue {
	v := newValue(to, kind, func(text string) (string, error) { return text, require(text != "", description) })
	v.refusesEmpty = true
	return v
}

func fileName(to *string) flagValue { return nonEmpty(to, "file", "a file's name") }

func jwtClaim(to *string) flagValue {
	return nonEmpty(to, "string", "a name; leave the setting out to allow any")
}

// directory refuses an empty name and an unexpanded ~. Either would start an empty node in an unexpected place.
func directory(to *string) flagValue {
	return newValue(to, "directory", func(text string) (string, error) {
		if text == "~" || strings.HasPrefix(text, "~/") {
			return "", errors.New("only a shell expands ~, so give the full path")
		}
		return text, require(text != "", "a directory")
	})
}

// defineYesNo defines a bool flag that also accepts yes, no, on and off, which people write in YAML.
func defineYesNo(flags *pflag.FlagSet, to *bool, name, usage string) {
	words := map[string]bool{"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false}
	v := newValue(to, "bool", func(text string) (bool, error) {
		yes, known := words[strings.ToLower(text)]
		return yes, require(known, "true or false")
	})
	flags.VarPF(v, name, "", usage).NoOptDefVal = "true"
}

func byteSize[T int | int64](to *T) flagValue {
	v := newValue(to, "size", func(text string) (T, error) {
		size, err := humanize.ParseBytes(text)
		// The parser drops commas, which would read a decimal "1,5MiB" as 15MiB.
		err = require(err == nil && size > 0 && !strings.Contains(text, ","), "a size such as 16MiB or 262144")
		if err == nil && (T(size) < 0 || uint64(T(size)) != size) {
			err = fmt.Errorf("%s is too large", text)
		}
		return T(size), err
	})
	v.get = func() string { return strings.ReplaceAll(humanize.IBytes(uint64(*to)), " ", "") }
	return v
}

// count takes a whole number that may be zero.
func count(to *int) flagValue {
	return newValue(to, "number", func(text string) (int, error) {
		number, err := strconv.ParseUint(text, 10, 31)
		return int(number), require(err == nil, "a whole number such as 3")
	})
}

// positive takes a whole number from 1. It is always decimal, whereas pflag would read a padded 010 as 8.
func positive[T int | uint64](to *T) flagValue {
	return newValue(to, "number", func(text string) (T, error) {
		number, err := strconv.ParseUint(text, 10, 63)
		if errors.Is(err, strconv.ErrRange) || T(number) < 0 || uint64(T(number)) != number {
			return 0, errors.New("it is too large")
		}
		return T(number), require(err == nil && number > 0, "a whole number from 1")
	})
}

// seconds takes a duration whose unit may be left out, since MQTT counts in seconds.
func seconds(to *time.Duration) flagValue {
	v := newValue(to, "duration", func(text string) (time.Duration, error) {
		if strings.Trim(text, "0123456789") == "" {
			text += "s"
		}
		duration, err := time.ParseDuration(text)
		return duration, require(err == nil, "a duration such as 60s or 5m, or a number of seconds")
	})
	v.get = func() string { return strconv.FormatFloat(to.Seconds(), 'f', -1, 64) }
	return v
}

// durationWithUnit needs a unit. A retention age of 72, read as seconds, would delete all but a minute of history.
func durationWithUnit(to *time.Duration) flagValue {
	v := newValue(to, "duration", func(text string) (time.Duration, error) {
		duration, err := time.ParseDuration(text)
		return duration, require(err == nil && duration > 0, "a duration in hours, minutes or seconds, such as 72h or 90m")
	})
	v.get = func() string { return strings.Replace(to.String(), "h0m0s", "h", 1) }
	return v
}

func logLevel(to *slog.Level) flagValue {
	v := newValue(to, "level", func(text string) (level slog.Level, _ error) {
		err := level.UnmarshalText([]byte(text))
		return level, require(err == nil, "debug, info, warn or error")
	})
	v.get = func() string { return strings.ToLower(to.String()) }
	return v
}
