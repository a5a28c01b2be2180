package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// maxPayload is more than any MQTT packet can carry.
const maxPayload = 256 * limits.MiB

var errTooLarge = errors.New("it is over 256 MiB, which MQTT cannot carry")

type input struct {
	arguments []string
	file      string
	stdin     io.Reader
	exact     bool
	content   []byte
}

// payload is one message of the input, or the error that ends the input.
type payload struct {
	bytes  []byte
	err    error
	source string
	// source and number locate the message for errors, as in "line 7". number is zero for a file.
	number int
}

func (p payload) where() string {
	if p.number == 0 {
		return p.source
	}
	return fmt.Sprintf("%s %d", p.source, p.number)
}

// open reads --file before pub connects, so that a wrong name is reported even if no node is reachable.
func (in *input) open() (err error) {
	if in.file == "" {
		return nil
	}
	from := in.stdin
	if in.file != "-" {
		f, err := os.Open(in.file)
		if err != nil {
			return fmt.Errorf("--file: %w", err)
		}
		defer f.Close()
		from = f
	}
	in.content, err = io.ReadAll(io.LimitReader(from, maxPayload+1))
	if len(in.content) > maxPayload {
		err = errTooLarge
	}
	if err != nil {
		return fmt.Errorf("--file %s: %w", in.file, err)
	}
	return nil
}

// payloads returns a channel of the input's messages, which is closed at the end of the input but not when ctx ends.
// Nobody waits for its goroutine, since a read of the standard input cannot be interrupted.
func (in *input) payloads(ctx context.Context) <-chan payload {
	const ahead = 4
	out := make(chan payload, ahead)
	go func() {
		for p := range in.all {
			select {
			case out <- p:
			case <-ctx.Done():
				return
			}
		}
		close(out)
	}()
	return out
}

func (in *input) all(yield func(payload) bool) {
	switch {
	case in.file != "":
		yield(payload{bytes: in.content, source: "--file " + in.file})
	case len(in.arguments) == 0:
		in.lines(yield)
	}
	for i, text := range in.arguments {
		if !yield(payload{bytes: []byte(text), source: "message", number: i + 1}) {
			return
		}
	}
}

func (in *input) lines(yield func(payload) bool) {
	scanner := bufio.NewScanner(in.stdin)
	scanner.Buffer(make([]byte, 64*limits.KiB), maxPayload)
	scanner.Split(lineSplitter())
	p := payload{source: "line", number: 1}
	for ; scanner.Scan() && scanner.Err() == nil; p.number++ { // After a failed read, Scan returns a partial line.
		line := scanner.Bytes()
		if !in.exact {
			if p.number == 1 && textfile.IsUTF16(line) {
				p.err = errors.New("the input is UTF-16: save it as UTF-8, or pass --exact")
				yield(p)
				return
			}
			line = bytes.TrimSuffix(bytes.TrimPrefix(line, []byte("\uFEFF")), []byte("\r"))
			if len(bytes.Trim(line, " \t\r")) == 0 {
				continue
			}
		}
		p.bytes = bytes.Clone(line)
		if !yield(p) {
			return
		}
	}
	if p.err = scanner.Err(); errors.Is(p.err, bufio.ErrTooLong) {
		p.err = errTooLarge
	}
	if p.err != nil {
		yield(p)
	}
}

// lineSplitter differs from bufio.ScanLines in two ways: it keeps carriage returns, and it does not search a long line
// again from its start after each read.
func lineSplitter() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (advance int, line []byte, _ error) {
		i := bytes.IndexByte(data[searched:], '\n')
		switch end := searched + i; {
		case i >= 0:
			advance, line, searched = end+1, data[:end], 0
		case atEOF && len(data) > 0:
			advance, line, searched = len(data), data, 0
		default:
			searched = len(data)
		}
		return advance, line, nil
	}
}
