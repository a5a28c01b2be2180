package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

const (
	configFlag     = "config"
	maxConfigBytes = 1 * limits.MiB
)

func variableOf(flag string) string {
	return "BRAIDMQ_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func fromEnvironment(flag string) string { return strings.TrimSpace(os.Getenv(variableOf(flag))) }

// fillFlags gives each flag that was not set its value from the environment or,
// failing that, from the configuration file.
func fillFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		variable := variableOf(f.Name)
		value, set := os.LookupEnv(variable)
		value = strings.TrimSpace(value)
		if set && isGiven(f, value) && !f.Changed && f.Name != "help" && err == nil {
			if err = flags.Set(f.Name, value); err != nil {
				err = fmt.Errorf("%s: %w", variable, err)
			}
		}
	})
	path := flags.Lookup(configFlag).Value.String()
	if err != nil || path == "" {
		return err
	}
	if err := fillFromFile(flags, path); err != nil {
		return fmt.Errorf("config file %s: %w", path, err)
	}
	return nil
}

// isGiven reports whether text from the environment or the configuration file is passed to a flag.
func isGiven(f *pflag.Flag, text string) bool {
	own, _ := f.Value.(flagValue)
	return text != "" || own.refusesEmpty
}

func fillFromFile(flags *pflag.FlagSet, path string) error {
	settings, err := readSettings(path)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for i := 0; i < len(settings); i += 2 {
		key := settings[i]
		f := flags.Lookup(key.Value)
		switch {
		case f == nil || f.Name == configFlag || f.Name == "help":
			err = fmt.Errorf("unknown key %q (the keys are the flags of braidmq serve, without the dashes in front)", key.Value)
		case seen[f.Name]:
			err = fmt.Errorf("key %q is given twice", key.Value)
		case !f.Changed:
			err = setFromYAML(flags, f, settings[i+1])
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", key.Line, err)
		}
		seen[f.Name] = true
	}
	return nil
}

// readSettings parses a configuration file, and returns its keys and values alternately.
func readSettings(path string) ([]*yaml.Node, error) {
	text, err := textfile.Read(path, maxConfigBytes)
	if err != nil {
		return nil, err
	}
	var settings []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return settings, nil
		} else if err != nil {
			// The parser often reports a mistake one line late, and tabs and non-breaking spaces are invisible.
			return nil, fmt.Errorf("%w (want key: value lines; look there and just above for a tab or a non-breaking space)", err)
		}
		if root := document.Content[0]; root.Kind == yaml.MappingNode {
			settings = append(settings, root.Content...)
		} else if root.Tag != "!!null" {
			return nil, fmt.Errorf("line %d: want lines of the form key: value", root.Line)
		}
	}
}

func setFromYAML(flags *pflag.FlagSet, f *pflag.Flag, value *yaml.Node) error {
	text, err := textOf(value, isList(f))
	if err != nil {
		return fmt.Errorf("key %q takes plain text", f.Name)
	}
	if isGiven(f, text) {
		return flags.Set(f.Name, text)
	}
	return nil
}

// textOf returns a YAML value as a flag would spell it, with commas between the items of a list.
func textOf(value *yaml.Node, mayBeList bool) (text string, _ error) {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	if !mayBeList || value.Kind != yaml.SequenceNode {
		err := value.Decode(&text)
		return strings.TrimSpace(text), err
	}
	items := make([]string, len(value.Content))
	for i, item := range value.Content {
		if item.Value == "null" { // In a list, null is the web origin of that name and not a missing value.
			items[i] = item.Value
		} else if err := item.Decode(&items[i]); err != nil {
			return "", err
		}
	}
	return strings.TrimSpace(strings.Join(items, ",")), nil
}

func settingInFile(settings []*yaml.Node, flag string) (string, error) {
	for i := 0; i < len(settings); i += 2 {
		if key := settings[i]; key.Value == flag {
			text, err := textOf(settings[i+1], true)
			if err != nil {
				return "", fmt.Errorf("line %d: key %q takes plain text", key.Line, flag)
			}
			return text, nil
		}
	}
	return "", nil
}
