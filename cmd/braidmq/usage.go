package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// maxTypoDistance is how many letters may be wrong in a name that is still suggested.
const maxTypoDistance = 2

func addGroup(root *cobra.Command, title string, children ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, child := range children {
		child.GroupID = title
	}
	root.AddCommand(children...)
}

// parentCommand returns a command that only groups subcommands. Its help shows the first example of each.
func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	var examples []string
	for _, child := range children {
		first, _, _ := strings.Cut(child.Example, "\n")
		examples = append(examples, first)
	}
	cmd := &cobra.Command{Use: name, Short: short, Example: strings.Join(examples, "\n")}
	cmd.AddCommand(children...)
	refuseUnknownCommands(cmd)
	return cmd
}

// refuseUnknownCommands makes a mistyped subcommand an error. By default cobra would print the help and succeed.
func refuseUnknownCommands(parent *cobra.Command) {
	parent.Args, parent.SuggestionsMinimumDistance = noUnknownCommand, maxTypoDistance
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
}

func noUnknownCommand(parent *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return usageError(parent, fmt.Errorf("unknown command %q%s", args[0], didYouMean(parent.SuggestionsFor(args[0]))))
}

func addHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help := subcommand(root, "help")
	help.Example = "  braidmq help serve\n  braidmq help session list"
	help.Args = func(_ *cobra.Command, args []string) error {
		topic, rest, err := root.Find(args)
		if err != nil {
			return err
		}
		return noUnknownCommand(topic, rest)
	}
}

// subcommand panics if parent has none of that name.
func subcommand(parent *cobra.Command, name string) *cobra.Command {
	children := parent.Commands()
	return children[slices.IndexFunc(children, func(cmd *cobra.Command) bool { return cmd.Name() == name })]
}

// noArgs replaces cobra.NoArgs, whose error calls a stray argument an unknown command.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError(cmd, fmt.Errorf("unexpected argument %q", args[0]))
	}
	return nil
}

func oneArg(cmd *cobra.Command, args []string) error {
	if len(args) == 0 || args[0] == "" {
		_, name, _ := strings.Cut(cmd.Use, " ")
		return usageError(cmd, fmt.Errorf("no %s is given", name))
	}
	return optionalArg(cmd, args)
}

func optionalArg(cmd *cobra.Command, args []string) error {
	return noArgs(cmd, args[min(1, len(args)):])
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
}

func explainFlagError(cmd *cobra.Command, err error) error {
	// The flag may be correct, and belong to a subcommand whose name is mistyped.
	if before := cmd.Flags().Args(); cmd.HasAvailableSubCommands() && len(before) > 0 {
		return noUnknownCommand(cmd, before)
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if word := unknown.GetSpecifiedShortnames(); word == "" {
			err = fmt.Errorf("%w%s", err, didYouMean(similarFlags(cmd, unknown.GetSpecifiedName())))
		} else if name, _, _ := strings.Cut(word, "="); cmd.Flags().Lookup(name) != nil {
			err = fmt.Errorf("%w%s", err, didYouMean([]string{"--" + name}))
		}
	}
	return usageError(cmd, err)
}

// similarFlags wraps the flags in dummy commands, since cobra computes suggestions only for commands.
func similarFlags(cmd *cobra.Command, typed string) []string {
	// Allow fewer typos in a short name, which would otherwise match too many flags.
	flags := cobra.Command{SuggestionsMinimumDistance: min(maxTypoDistance, len(typed)/3)}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		flags.AddCommand(&cobra.Command{Use: "--" + f.Name, Run: func(*cobra.Command, []string) {}})
	})
	return flags.SuggestionsFor("--" + typed)
}

func didYouMean(names []string) string {
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return ": did you mean " + english.WordSeries(slices.Compact(names), "or") + "?"
}

// refuseRepeats fails if a flag that holds one value is given two, of which pflag would silently keep the last. The error
// shows neither, since they may be secrets.
func refuseRepeats(cmd *cobra.Command, commandLine []string) error {
	if cmd.DisableFlagParsing {
		return nil
	}
	_, args, err := cmd.Root().Find(commandLine)
	if err != nil {
		return err
	}
	given := map[string]string{}
	return cmd.Flags().ParseAll(args, func(f *pflag.Flag, value string) error {
		if earlier, isRepeat := given[f.Name]; isRepeat && earlier != value && !isList(f) {
			return usageError(cmd, fmt.Errorf("--%s takes one value, and is given two: leave one out", f.Name))
		}
		given[f.Name] = value
		return nil
	})
}
