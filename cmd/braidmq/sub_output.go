package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/braidmq/braidmq/client"
)

// maxBatchSize is the most messages that are printed, and then committed, together.
const maxBatchSize = 1024

// destination is what sub prints to: a terminal, a file or a pipe. They differ in when a printed message is safe from
// being lost. sub saves its place past a message only after that.
type destination interface {
	batchSize() int
	// deliver prints a batch, and returns nil once all of it is safe.
	deliver(ctx context.Context, batch []*client.Delivery) error
}

type outputFile interface {
	io.WriteSeeker
	syscall.Conn
	Stat() (fs.FileInfo, error)
	Sync() error
}

// destinationOf expects out to print to w.
func destinationOf(w io.Writer, out *messagePrinter) (destination, error) {
	f, ok := w.(outputFile)
	if !ok {
		return plainOutput{out: out}, nil
	}
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	raw, err := f.SyscallConn()
	switch {
	case err != nil:
		return nil, err
	case info.Mode().IsRegular():
		return plainOutput{out, f}, endLastLine(f, raw, info.Size())
	case info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0:
		return &pipeOutput{out: out, raw: raw, isSocket: info.Mode()&fs.ModeSocket != 0, size: 1}, nil
	}
	return plainOutput{out: out}, nil
}

const interruptTimeout = 2 * time.Second

// deliver abandons the write interruptTimeout after ctx has ended, since a write to a full pipe cannot be cancelled.
func deliver(ctx context.Context, to destination, batch []*client.Delivery) error {
	graceCtx, cancel := withGracePeriod(ctx, interruptTimeout, errReaderStopped)
	defer cancel()
	return unlessCancelled(graceCtx, errReaderStopped, func() error { return to.deliver(graceCtx, batch) })
}

// plainOutput is the destination for anything but a pipe. If file is set, each batch is synced, so that a power loss cannot
// keep sub's place and lose the messages. Otherwise a message is safe once it is written.
type plainOutput struct {
	out  *messagePrinter
	file outputFile
}

func (plainOutput) batchSize() int { return maxBatchSize }

func (p plainOutput) deliver(_ context.Context, batch []*client.Delivery) error {
	if err := p.out.print(batch); err != nil || p.file == nil {
		return err
	}
	// Some file systems have no sync, and say so with one of these errors.
	if err := p.file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// endLastLine adds a line feed to a file that an earlier run left in the middle of a line, as a
// crash or a full disk can. Otherwise this run's first message would be joined to that fragment.
func endLastLine(f outputFile, raw syscall.RawConn, size int64) error {
	// If the offset is not 0, something has already written to this descriptor, perhaps a label for this run's first line.
	if offset, err := f.Seek(0, io.SeekCurrent); err != nil || offset != 0 || size == 0 {
		return err
	}
	var path string
	if err := raw.Control(func(fd uintptr) { path = fmt.Sprint("/dev/fd/", fd) }); err != nil {
		return err
	}
	last := []byte{'\n'}
	// The descriptor is usually open only for writing. A file that cannot be read is left as it is.
	if readable, err := os.Open(path); err == nil {
		defer readable.Close()
		_, _ = readable.ReadAt(last, size-1)
	}
	if last[0] == '\n' {
		return nil
	}
	_, err := f.Write([]byte{'\n'})
	return err
}

type messagePrinter struct {
	json, verbose bool
	to            *bufio.Writer
	// terminal means that the output would interpret a payload's control characters, so they must be quoted.
	terminal bool
}

func (o *messagePrinter) open(w io.Writer) {
	o.to = bufio.NewWriterSize(w, outputBufferBytes)
	if f, ok := w.(*os.File); ok {
		info, err := f.Stat()
		o.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
}

// print ignores the errors of single writes, because Flush returns them too.
func (o *messagePrinter) print(batch []*client.Delivery) error {
	for _, d := range batch {
		if o.json {
			_ = printJSON(o.to, asJSON(d))
			continue
		}
		if o.verbose {
			_, _ = o.to.WriteString(quoteIfUnsafe(d.Topic) + " ")
		}
		if o.terminal {
			_, _ = o.to.WriteString(quoteIfUnsafe(string(d.Payload)))
		} else {
			_, _ = o.to.Write(d.Payload)
		}
		_ = o.to.WriteByte('\n')
	}
	return o.to.Flush()
}

// jsonMessage is a line of sub --json. It has Payload if the payload is valid UTF-8, and PayloadBase64 otherwise.
type jsonMessage struct {
	Topic           string      `json:"topic"`
	Payload         *string     `json:"payload,omitempty"`
	PayloadBase64   []byte      `json:"payload_base64,omitempty"`
	Token           string      `json:"token"`
	Version         string      `json:"version"`
	Origin          string      `json:"origin"`
	Retain          bool        `json:"retain"`
	Late            bool        `json:"late"`
	Replay          bool        `json:"replay"`
	Seq             uint64      `json:"seq,omitempty"`
	ExpirySeconds   float64     `json:"expiry_seconds,omitempty"`
	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data,omitempty"`
	Properties      [][2]string `json:"properties,omitempty"`
}

func asJSON(d *client.Delivery) jsonMessage {
	m := jsonMessage{
		Topic: d.Topic, Token: d.Token, Version: d.Version, Origin: d.Origin, Retain: d.Retain, Late: d.Late, Replay: d.Replayed, Seq: d.Seq,
		ExpirySeconds: d.Expiry.Seconds(), ContentType: d.ContentType, ResponseTopic: d.ResponseTopic, CorrelationData: d.CorrelationData,
	}
	if utf8.Valid(d.Payload) {
		m.Payload = new(string(d.Payload))
	} else {
		m.PayloadBase64 = d.Payload
	}
	for _, p := range d.Properties {
		m.Properties = append(m.Properties, [2]string{p.Key, p.Value})
	}
	return m
}
