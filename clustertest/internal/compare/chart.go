//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
)

// The chart has no background, so its colours are mid-tones that stand out from white and from black.
const (
	inkColour  = "#737d89"
	ownColour  = "#2f81f7"
	peerColour = "#8c959f"
)

const (
	chartColumns = 2
	panelWidth   = 410
	nameWidth    = 116
	barWidth     = 205
	lineHeight   = 19
	margin       = 10
)

// chart returns an SVG with a panel, on its own linear scale, for each figure that is compared with other products'.
func (r report) chart() []byte {
	figures := slices.DeleteFunc(allFigures(), func(f figure) bool {
		return f.targets == nil || f.workload == idleTLS || f.workload == idleWebSocket || !r.has(f.workload)
	})
	panelHeight := (len(r.Brokers) + 2) * lineHeight
	legendTop := margin + (len(figures)+chartColumns-1)/chartColumns*panelHeight
	width, height := 2*margin+chartColumns*panelWidth, legendTop+len(r.Brokers)*lineHeight+margin

	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%s">`+"\n", width, height, inkColour)
	svg.WriteString("<title>MQTT brokers side by side, on one machine</title>\n")
	for i, f := range figures {
		r.panel(&svg, f, margin+i%chartColumns*panelWidth, margin+i/chartColumns*panelHeight)
	}
	for i, b := range r.Brokers {
		label(&svg, margin, legendTop+i*lineHeight, `font-size="12"`, b.Name.title()+": "+b.Name.durability())
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func (r report) panel(svg *bytes.Buffer, f figure, x, y int) {
	title := f.title()
	if f.lowerIsBetter {
		title += " (less is better)"
	}
	label(svg, x, y, `font-weight="bold"`, title)
	values, most := map[brokerName]float64{}, math.SmallestNonzeroFloat64
	for _, b := range r.Brokers {
		if value, ok := r.value(b.Name, f); ok && !math.IsInf(value, 0) {
			values[b.Name], most = value, max(most, value)
		}
	}
	for _, b := range r.Brokers {
		if !r.tried(b.Name, f.workload) {
			continue
		}
		y += lineHeight
		label(svg, x, y, "", b.Name.title())
		value, ok := values[b.Name]
		if !ok {
			label(svg, x+nameWidth, y, "", "no figure")
			continue
		}
		colour, length := peerColour, max(1, int(math.Round(barWidth*value/most)))
		if b.Name.programName() == braidmq {
			colour = ownColour
		}
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%d" height="13" rx="2" fill="%s"/>`+"\n", x+nameWidth, y+2, length, colour)
		label(svg, x+nameWidth+length+6, y, "", formatNumber(value))
	}
}

// label draws text with its top edge at top. SVG positions text by its baseline, which is one font size lower.
func label(svg *bytes.Buffer, x, top int, attributes, text string) {
	fmt.Fprintf(svg, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, top+13, attributes, html.EscapeString(text))
}
