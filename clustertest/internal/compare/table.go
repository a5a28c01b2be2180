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

func (r report) markdown() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s.\nThe median of %s of %g s, with the generator on the same cores.\n\n", r.Machine, english.Plural(r.Rounds, "round", ""), r.Seconds)
	head := []string{"workload", "figure"}
	for _, b := range r.Brokers {
		fmt.Fprintf(&text, "- %s %s: %s.\n", b.Name.title(), b.Version, b.Name.durability())
		head = append(head, b.Name.title())
	}
	head = append(head, "BraidMQ's ratio", "target")
	text.WriteByte('\n')
	for _, cells := range append([][]string{head, slices.Repeat([]string{"---"}, len(head))}, r.rows()...) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
	}
	if notes := r.notes(); len(notes) > 0 {
		fmt.Fprintf(&text, "\n- %s\n", strings.Join(notes, "\n- "))
	}
	return text.String()
}

func (r report) rows() (rows [][]string) {
	add := func(w bench.Workload, unit string, cell func(brokerName) string, ratio, target string) {
		if !r.has(w) {
			return
		}
		row := []string{string(w), unit}
		for _, b := range r.Brokers {
			switch {
			case len(r.trials(b.Name, w)) > 0:
				row = append(row, cell(b.Name))
			case slices.ContainsFunc(r.Trials, func(t trial) bool { return t.Broker == b.Name && t.Workload == w }):
				row = append(row, "failed")
			default:
				row = append(row, "")
			}
		}
		rows = append(rows, append(row, ratio, target))
	}
	for _, f := range allFigures() {
		ratio, target := r.ratio(f)
		add(f.workload, f.unit, func(b brokerName) string { return r.cell(b, f) }, ratio, target)
	}
	for _, w := range bench.Workloads() {
		if w != bench.Pause { // the killed leader's CPU time cannot be read
			add(w, "CPU µs each: broker + generator", func(b brokerName) string { return r.cpu(b, w) }, "", "")
		}
	}
	for _, w := range bench.Workloads() {
		if w != bench.Connect {
			add(w, "lost / repeated / reordered, in all", func(b brokerName) string { return r.deliveryErrors(b, w) }, "", "")
		}
	}
	return rows
}

func (r report) cell(b brokerName, f figure) string {
	value, _ := r.value(b, f)
	return formatNumber(value)
}

func (r report) ratio(f figure) (ratio, target string) {
	ours, haveOurs := r.value(braidmq, f)
	theirs, haveTheirs := r.value(f.peer, f)
	switch {
	case haveOurs && f.peer == "":
		return "", f.compareToTarget(ours, "")
	case haveOurs && haveTheirs && theirs > 0:
		return fmt.Sprintf("%s× %s", formatNumber(ours/theirs), f.peer.title()), f.compareToTarget(ours/theirs, "×")
	}
	return "", ""
}

func (f figure) compareToTarget(value float64, unit string) string {
	if f.target == 0 {
		return ""
	}
	bound, met := "at least", value >= f.target
	if f.lowerIsBetter {
		bound, met = "at most", value <= f.target
	}
	if met {
		return fmt.Sprintf("%s %g%s: met", bound, f.target, unit)
	}
	return fmt.Sprintf("%s %g%s: **missed**", bound, f.target, unit)
}

func (r report) cpu(b brokerName, w bench.Workload) string {
	each := func(seconds func(trial) float64) string {
		return r.cell(b, figure{workload: w, read: func(t trial) float64 { return 1e6 * seconds(t) / float64(t.Result.Operations()) }})
	}
	return each(func(t trial) float64 { return t.BrokerCPUSeconds }) + " + " + each(func(t trial) float64 { return t.Result.CPUSeconds })
}

// deliveryErrors sums over the rounds, because a median would hide a bad round.
func (r report) deliveryErrors(b brokerName, w bench.Workload) string {
	var lost, repeated, reordered int64
	for _, t := range r.trials(b, w) {
		lost += int64(t.Result.Lost)
		repeated += int64(t.Result.Repeated)
		reordered += int64(t.Result.Reordered)
	}
	return humanize.Comma(lost) + " / " + humanize.Comma(repeated) + " / " + humanize.Comma(reordered)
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
		default:
			continue
		}
		notes = append(notes, fmt.Sprintf("%s on %s, round %d: %s.", t.Workload, t.Broker.title(), t.Round, note))
	}
	return notes
}
