package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/platform/limits"
)

const jsonFlag = "json"

// outputBufferBytes is the buffer of a command that prints many lines. It is what a pipe holds on Linux.
const outputBufferBytes = 64 * limits.KiB

func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool(jsonFlag, false, "print JSON")
	return cmd
}

func wantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool(jsonFlag) // A command without the flag prints text.
	return wanted
}

// report prints a result as JSON or as text. printText need not check its writes, since the buffer keeps the first error.
func report[T any](cmd *cobra.Command, result T, printText func(io.Writer, T)) error {
	if wantsJSON(cmd) {
		return printJSON(cmd.OutOrStdout(), result)
	}
	w := bufio.NewWriter(cmd.OutOrStdout())
	printText(w, result)
	return w.Flush()
}

// printIf is fmt.Fprintf for a row that only some results have.
func printIf(w io.Writer, applies bool, format string, args ...any) {
	if applies {
		fmt.Fprintf(w, format, args...)
	}
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

func newLogger(cmd *cobra.Command, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}

// printJSON writes one line. It also escapes what JSON allows but a terminal would interpret, such as U+009B.
func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(terminalEscaper{w})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// terminalEscaper escapes the characters in JSON that are not graphic. Each write must be whole lines, as those of a json.Encoder are.
type terminalEscaper struct{ to io.Writer }

func (e terminalEscaper) Write(encoded []byte) (int, error) {
	var escaped []byte
	copied := 0
	for i := 0; i < len(encoded); {
		if encoded[i] <= '~' { // JSON has escaped the control characters below the space.
			i++
			continue
		}
		r, size := utf8.DecodeRune(encoded[i:])
		if !strconv.IsGraphic(r) {
			escaped, copied = append(escaped, encoded[copied:i]...), i+size
			for _, unit := range utf16.AppendRune(nil, r) {
				escaped = fmt.Appendf(escaped, `\u%04x`, unit)
			}
		}
		i += size
	}
	line := encoded
	if escaped != nil {
		line = slices.Concat(escaped, encoded[copied:])
	}
	if _, err := e.to.Write(line); err != nil {
		return 0, err
	}
	return len(encoded), nil
}

// quoteIfUnsafe quotes text that could break a line or control a terminal.
func quoteIfUnsafe(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) && r != '\t' }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// quoteCell also quotes text that would not read as one word in a table.
func quoteCell(text string) string {
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || len(quoted) > len(text)+len(`""`) {
		return quoted
	}
	return text
}
