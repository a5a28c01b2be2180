package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

func askPassword(cmd *cobra.Command) (string, error) {
	terminal, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(terminal.Fd())) {
		var line []byte
		err := unlessCancelled(cmd.Context(), errInterrupted, func() (err error) {
			line, err = bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 128*limits.KiB)).ReadBytes('\n')
			return err
		})
		if err != nil && !errors.Is(err, io.EOF) {
			return "", fmt.Errorf("read the password: %w", err)
		}
		text, err := textfile.Text(line)
		return strings.TrimRight(text, "\r\n"), err
	}
	fd := int(terminal.Fd())
	if echoing, err := term.GetState(fd); err == nil {
		defer func() { _ = term.Restore(fd, echoing) }() // for an interrupt
	}
	var typed [2]string
	for i, prompt := range [...]string{"Password: ", "Again: "} {
		fmt.Fprint(cmd.ErrOrStderr(), prompt)
		err := unlessCancelled(cmd.Context(), errInterrupted, func() error {
			password, err := term.ReadPassword(fd)
			typed[i] = string(password)
			return err
		})
		fmt.Fprintln(cmd.ErrOrStderr())
		if err != nil {
			return "", fmt.Errorf("read the password: %w", err)
		}
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ, and nothing is changed")
	}
	return typed[0], nil
}

// unlessCancelled runs work, which cannot be cancelled, and returns its error. If ctx ends first, it
// returns onCancel and leaves work to end with the process.
func unlessCancelled(ctx context.Context, onCancel error, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return onCancel
	}
}

var errInterrupted = errors.New("interrupted")
