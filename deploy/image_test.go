package deploy

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// image is what the Dockerfile's last stage says of a container.
type image struct {
	program                          string
	env                              []string
	entrypoint, command, healthcheck []string
}

func readImage(t *testing.T) (img image) {
	execForm := func(text string) (argv []string) {
		must(t, json.Unmarshal([]byte(text), &argv))
		return argv
	}
	for line := range strings.Lines(strings.ReplaceAll(read(t, "../Dockerfile"), "\\\n", " ")) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "FROM":
			img = image{}
		case "COPY":
			if _, target, ok := strings.Cut(rest, " /out/braidmq "); ok {
				img.program = target
			}
		case "ENV":
			img.env = append(img.env, strings.Fields(rest)...)
		case "ENTRYPOINT":
			img.entrypoint = execForm(rest)
		case "CMD":
			img.command = execForm(rest)
		case "HEALTHCHECK":
			_, command, _ := strings.Cut(rest, "CMD ")
			img.healthcheck = execForm(command)
		}
	}
	return img
}

func (img image) install(m *machine) { m.program, m.env = img.program, slices.Clone(img.env) }

// argv is what a container runs, whose own arguments replace the image's.
func (img image) argv(args []string) []string {
	if args == nil {
		args = img.command
	}
	return slices.Concat(img.entrypoint, args)
}
