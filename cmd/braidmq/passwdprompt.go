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
		line, err := unlessInterrupted(cmd.Context(), func() ([]byte, error) {
			return bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 128*limits.KiB)).ReadBytes('\n')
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
	var typed []string
	for _, prompt := range [...]string{"Password: ", "Again: "} {
		fmt.Fprint(cmd.ErrOrStderr(), prompt)
		password, err := unlessInterrupted(cmd.Context(), func() ([]byte, error) { return term.ReadPassword(fd) })
		if fmt.Fprintln(cmd.ErrOrStderr()); err != nil {
			return "", fmt.Errorf("read the password: %w", err)
		}
		typed = append(typed, string(password))
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ, and nothing is changed")
	}
	return typed[0], nil
}

// unlessInterrupted leaves read behind, since a read of the standard input cannot be interrupted.
func unlessInterrupted(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var (
		line []byte
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		line, err = read()
	}()
	select {
	case <-done:
		return line, err
	case <-ctx.Done():
		return nil, errors.New("interrupted")
	}
}
