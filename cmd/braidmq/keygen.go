package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/auth/secret"
)

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen [FILE]",
		Short: "Make a cluster key, an admin token or a JWT secret",
		Long:  "Write a new random secret to a new file that only its owner can read, or else to the standard output.",
		Example: `  braidmq keygen cluster.key
  braidmq keygen >> admin.token    # a second token beside the first`,
		Args:              optionalArg,
		ValidArgsFunction: completeFileFirst,
		RunE: func(cmd *cobra.Command, args []string) error {
			line := secret.New() + "\n"
			if len(args) == 0 {
				_, err := fmt.Fprint(cmd.OutOrStdout(), line)
				return err
			}
			err := secret.CreateFile(args[0], []byte(line))
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and nodes may be using it: give another name", args[0])
			}
			return err
		},
	}
}
