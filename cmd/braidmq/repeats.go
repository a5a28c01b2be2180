package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// listValue is a flag's value that each use of the flag adds to.
type listValue interface{ accumulates() }

func isList(f *pflag.Flag) bool {
	_, isOwnList := f.Value.(listValue)
	_, isSlice := f.Value.(pflag.SliceValue)
	return isOwnList || isSlice
}

// refuseRepeats fails if the command line gives two different values to a flag that holds one.
// Left to pflag, the last would win without a word. The values may be secrets, so it names neither.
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
