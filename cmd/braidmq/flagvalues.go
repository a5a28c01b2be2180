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

// listValue marks a flag value that accumulates when its flag is repeated.
//
// The types in this file implement pflag.Value. Their errors say what the flag wants, in place of a parser's error.
type listValue interface{ accumulates() }

func isList(f *pflag.Flag) bool {
	_, isOwnList := f.Value.(listValue)
	_, isSlice := f.Value.(pflag.SliceValue)
	return isOwnList || isSlice
}

// nonEmptyValue marks a flag value that refuses empty text, also from the environment or the configuration file, where
// empty text is otherwise ignored. An unset shell variable must not silently turn off a security setting.
type nonEmptyValue interface{ refusesEmpty() }

type addressList []string

func (l *addressList) String() string { return strings.Join(*l, ",") }
func (*addressList) Type() string     { return "addresses" }
func (*addressList) accumulates()     {}

func (l *addressList) Set(text string) error {
	*l = append(*l, splitList(text)...)
	return nil
}

// splitList splits text at commas and white space.
func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// listenAddresses fills a listener setting of node.Config, which is a comma-separated string. The first use of the flag
// replaces the default, and later uses add to it.
type listenAddresses struct {
	setting *string
	given   addressList
}

func listenOn(setting *string) *listenAddresses { return &listenAddresses{setting: setting} }

func (l *listenAddresses) String() string { return *l.setting }
func (*listenAddresses) Type() string     { return "string" }
func (*listenAddresses) accumulates()     {}

func (l *listenAddresses) Set(text string) error {
	err := l.given.Set(text)
	*l.setting = l.given.String()
	return err
}

// networkList takes networks in CIDR notation, and single IP addresses.
type networkList []netip.Prefix

var errNoNetwork = errors.New("want IP addresses or networks, such as 10.0.0.5 or 10.0.0.0/24")

func (*networkList) Type() string  { return "networks" }
func (*networkList) refusesEmpty() {}
func (*networkList) accumulates()  {}

func (l *networkList) String() string { return strings.Trim(fmt.Sprint(*l), "[]") }

func (l *networkList) Set(text string) error {
	words := splitList(text)
	if len(words) == 0 {
		return errNoNetwork
	}
	for _, word := range words {
		network, err := netip.ParsePrefix(word)
		if addr, addrErr := netip.ParseAddr(word); addrErr == nil {
			network, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return errNoNetwork
		}
		*l = append(*l, network)
	}
	return nil
}

type fileName string

func (f *fileName) String() string { return string(*f) }
func (*fileName) Type() string     { return "file" }
func (*fileName) refusesEmpty()    {}

func (f *fileName) Set(text string) error {
	if text == "" {
		return errors.New("want a file's name")
	}
	*f = fileName(text)
	return nil
}

// jwtClaim is the issuer or the audience that a JWT must name.
type jwtClaim string

func (c *jwtClaim) String() string { return string(*c) }
func (*jwtClaim) Type() string     { return "string" }
func (*jwtClaim) refusesEmpty()    {}

func (c *jwtClaim) Set(text string) error {
	if text == "" {
		return errors.New("want a name; leave the setting out to allow any")
	}
	*c = jwtClaim(text)
	return nil
}

// yesNo is a bool that also accepts yes, no, on and off, which people write in YAML.
type yesNo bool

func (t *yesNo) String() string { return strconv.FormatBool(bool(*t)) }
func (*yesNo) Type() string     { return "bool" }

func (t *yesNo) Set(text string) error {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		*t = true
	case "false", "no", "off", "0":
		*t = false
	default:
		return errors.New("want true or false")
	}
	return nil
}

// byteSize is a size above zero, such as 16MiB.
type byteSize[T int | int64] struct{ bytes *T }

func (s byteSize[T]) String() string {
	return strings.ReplaceAll(humanize.IBytes(uint64(*s.bytes)), " ", "")
}

func (byteSize[T]) Type() string { return "size" }

func (s byteSize[T]) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	// The parser drops commas, which would read a decimal "1,5MiB" as 15MiB.
	if err != nil || size == 0 || strings.Contains(text, ",") {
		return errors.New("want a size such as 16MiB or 262144")
	}
	if T(size) < 0 || uint64(T(size)) != size {
		return fmt.Errorf("%s is too large", text)
	}
	*s.bytes = T(size)
	return nil
}

// count is a whole number that may be zero.
type count int

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (*count) Type() string     { return "number" }

func (c *count) Set(text string) error {
	number, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("want a whole number such as 3")
	}
	*c = count(number)
	return nil
}

// positive is a whole number from 1, so a zero in the variable means that the flag was not given. It is always read as
// decimal, whereas pflag would read a padded 010 as 8.
type positive[T int | uint64] struct{ number *T }

func (p positive[T]) String() string { return fmt.Sprint(*p.number) }
func (positive[T]) Type() string     { return "number" }

func (p positive[T]) Set(text string) error {
	switch number, err := strconv.ParseUint(text, 10, 63); {
	case errors.Is(err, strconv.ErrRange) || T(number) < 0 || uint64(T(number)) != number:
		return errors.New("it is too large")
	case err != nil || number == 0:
		return errors.New("want a whole number from 1")
	default:
		*p.number = T(number)
		return nil
	}
}

// seconds is a duration whose unit may be left out, since MQTT counts in seconds.
type seconds time.Duration

func (s *seconds) String() string {
	return strconv.FormatFloat(time.Duration(*s).Seconds(), 'f', -1, 64)
}

func (*seconds) Type() string { return "duration" }

func (s *seconds) Set(text string) error {
	if strings.Trim(text, "0123456789") == "" {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("want a duration such as 60s or 5m, or a number of seconds")
	}
	*s = seconds(duration)
	return nil
}

// durationWithUnit is a positive duration that must have a unit. A retention age of 72 that was meant as hours must not
// be read as seconds, which would delete all but a minute of history.
type durationWithUnit time.Duration

func (a *durationWithUnit) String() string {
	return strings.Replace(time.Duration(*a).String(), "h0m0s", "h", 1)
}

func (*durationWithUnit) Type() string { return "duration" }

func (a *durationWithUnit) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		return errors.New("want a duration in hours, minutes or seconds, such as 72h or 90m")
	}
	*a = durationWithUnit(duration)
	return nil
}

type directory string

func (d *directory) String() string { return string(*d) }
func (*directory) Type() string     { return "directory" }

// Set refuses an empty name and an unexpanded ~. Either would start an empty node in an unexpected place.
func (d *directory) Set(text string) error {
	switch {
	case text == "":
		return errors.New("want a directory")
	case text == "~" || strings.HasPrefix(text, "~/"):
		return errors.New("only a shell expands ~, so give the full path")
	}
	*d = directory(text)
	return nil
}

type logLevel slog.Level

func (l *logLevel) String() string { return strings.ToLower(slog.Level(*l).String()) }
func (*logLevel) Type() string     { return "level" }

func (l *logLevel) Set(text string) error {
	if (*slog.Level)(l).UnmarshalText([]byte(text)) != nil {
		return errors.New("want debug, info, warn or error")
	}
	return nil
}
