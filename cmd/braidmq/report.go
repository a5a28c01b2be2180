package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

const jsonFlag = "json"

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
	var encoded, line strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	line.Grow(encoded.Len())
	for _, r := range encoded.String() {
		if r == '\n' || strconv.IsGraphic(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, line.String())
	return err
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
