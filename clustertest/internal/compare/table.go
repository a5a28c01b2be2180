//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/braidmq/braidmq/internal/bench"
)

// markdown returns tables of the figures, of BraidMQ's ratios and of CPU time, and then the notes.
func (r report) markdown() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s.\nThe median of %s of %g s, with the generator on the same cores.", r.Machine, english.Plural(r.Rounds, "round", ""), r.Seconds)
	if i := slices.IndexFunc(r.Trials, func(t trial) bool { return t.Workload == idle }); i >= 0 {
		fmt.Fprintf(&text, " Resident memory is from one round, with %s connections, or half as many over TLS and WebSocket.", humanize.Comma(int64(r.Trials[i].Result.Clients)))
	}
	text.WriteString("\nTargets are in brackets, and bold marks a miss.\n\n")
	var titles []string
	for _, b := range r.Brokers {
		fmt.Fprintf(&text, "- %s, version %s: %s.\n", b.Name.title(), b.Version, b.Name.durability())
		titles = append(titles, b.Name.title())
	}
	figures := slices.DeleteFunc(allFigures(), func(f figure) bool { return !r.has(f.workload) })

	table := [][]string{append([]string{""}, titles...)}
	for _, f := range figures {
		table = append(table, r.row(f.title(), f.workload, func(b brokerName) string { return r.cell(b, f) }))
	}
	writeTable(&text, table)
	writeTable(&text, r.ratioTable(figures))

	table = [][]string{append([]string{"CPU µs each: broker + generator"}, titles...)}
	for _, w := range bench.ShortWorkloads() {
		if r.has(w) {
			table = append(table, r.row(string(w), w, func(b brokerName) string { return r.cpu(b, w) }))
		}
	}
	writeTable(&text, table)
	fmt.Fprintf(&text, "\n- %s\n", strings.Join(append(r.deliveryErrors(), r.notes()...), "\n- "))
	return text.String()
}

// writeTable writes nothing for a table that has only its head, or only its first column.
func writeTable(text *strings.Builder, rows [][]string) {
	if len(rows) < 2 || len(rows[0]) < 2 {
		return
	}
	text.WriteByte('\n')
	for _, cells := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(text, "| %s |\n", strings.Join(cells, " | "))
	}
}

func (f figure) title() string { return fmt.Sprintf("%s, %s", f.workload, f.unit) }

// row has a cell for each broker.
func (r report) row(title string, w bench.Workload, cell func(brokerName) string) []string {
	row := []string{title}
	for _, b := range r.Brokers {
		switch {
		case len(r.trials(b.Name, w)) > 0:
			row = append(row, cell(b.Name))
		case r.tried(b.Name, w):
			row = append(row, "failed")
		default:
			row = append(row, "")
		}
	}
	return row
}

func (r report) tried(b brokerName, w bench.Workload) bool {
	return slices.ContainsFunc(r.Trials, func(t trial) bool { return t.Broker == b && t.Workload == w })
}

func (r report) cell(b brokerName, f figure) string {
	value, _ := r.value(b, f)
	if b.programName() != braidmq {
		return formatNumber(value)
	}
	return f.withTarget(value, f.limit, "")
}

// ratioTable has a column for each ratio whose two brokers were measured.
func (r report) ratioTable(figures []figure) [][]string {
	isAbsent := func(name brokerName) bool {
		return !slices.ContainsFunc(r.Brokers, func(b broker) bool { return b.Name == name })
	}
	ratios := slices.DeleteFunc(allRatios(), func(q ratio) bool { return isAbsent(q.ours) || isAbsent(q.theirs) })
	table := [][]string{{"BraidMQ's ratio"}}
	for _, q := range ratios {
		other, _, _ := strings.Cut(q.theirs.title(), ",")
		table[0] = append(table[0], english.Plural(q.ours.nodes(), "node", "")+" to "+other)
	}
	for _, f := range figures {
		row := make([]string, len(ratios))
		for i, q := range ratios {
			ours, haveOurs := r.value(q.ours, f)
			if theirs, _ := r.value(q.theirs, f); haveOurs && theirs > 0 {
				row[i] = f.withTarget(ours/theirs, f.targets[q], "×")
			}
		}
		if f.targets != nil && strings.Join(row, "") != "" {
			table = append(table, append([]string{f.title()}, row...))
		}
	}
	return table
}

// withTarget formats a value, and after it the target unless that is zero.
func (f figure) withTarget(value, target float64, unit string) string {
	text, bound, met := formatNumber(value)+unit, "≥", value >= target
	if f.lowerIsBetter {
		bound, met = "≤", value <= target
	}
	if target == 0 {
		return text
	} else if !met {
		text = "**" + text + "**"
	}
	return fmt.Sprintf("%s (%s %.2g)", text, bound, target)
}

func (r report) cpu(b brokerName, w bench.Workload) string {
	each := func(seconds func(trial) float64) string {
		return r.cell(b, figure{workload: w, read: func(t trial) float64 { return 1e6 * seconds(t) / float64(t.Result.Operations()) }})
	}
	return each(func(t trial) float64 { return t.BrokerCPUSeconds }) + " + " + each(func(t trial) float64 { return t.Result.CPUSeconds })
}

// deliveryErrors sums over the rounds, because a median would hide a bad round.
func (r report) deliveryErrors() (notes []string) {
	for _, w := range workloads() {
		for _, b := range r.Brokers {
			var lost, repeated, reordered int64
			for _, t := range r.trials(b.Name, w) {
				lost += int64(t.Result.Lost)
				repeated += int64(t.Result.Repeated)
				reordered += int64(t.Result.Reordered)
			}
			if lost+repeated+reordered > 0 {
				notes = append(notes, fmt.Sprintf("%s on %s, in all rounds: %s lost, %s repeated, %s reordered.",
					w, b.Name.title(), humanize.Comma(lost), humanize.Comma(repeated), humanize.Comma(reordered)))
			}
		}
	}
	return append(notes, "No message was lost, repeated or reordered but those listed here.")
}

// notes describes the trials that failed or did not complete their workload.
func (r report) notes() (notes []string) {
	for _, t := range r.Trials {
		var note string
		switch result := t.Result; {
		case t.Error != "":
			note = "left out, since it failed: " + t.Error
		case result.Failed > 0:
			note = fmt.Sprintf("%d of the clients failed; the first: %s", result.Failed, result.Failure)
		case result.Undrained > 0:
			note = fmt.Sprintf("%d deliveries were still owed when time ran out", result.Undrained)
		case result.Published < uint64(result.Count):
			note = fmt.Sprintf("only %d of %d messages were published in time", result.Published, result.Count)
		case result.Retries > 0:
			note = fmt.Sprintf("%d connects were told that the broker is busy, and were tried again", result.Retries)
		default:
			continue
		}
		notes = append(notes, fmt.Sprintf("%s on %s, round %d: %s.", t.Workload, t.Broker.title(), t.Round, note))
	}
	return notes
}
