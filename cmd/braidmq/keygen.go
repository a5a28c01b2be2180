package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/secret"
)

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen [FILE]",
		Short: "Make a cluster key, an admin token or a JWT secret",
		Long:  "Write a new random secret to a new file that only its owner can read, or else to the standard output.",
		Example: `  braidmq keygen cluster.key
  braidmq keygen >> admin.token    # a second token beside the first`,
		Args:              optionalArg,
		ValidArgsFunction: fileFirst,
		RunE: func(cmd *cobra.Command, args []string) error {
			line := secret.New() + "\n"
			if len(args) == 0 {
				_, err := fmt.Fprint(cmd.OutOrStdout(), line)
				return err
			}
			err := createPrivate(args[0], []byte(line))
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and nodes may be using it: give another name", args[0])
			}
			return err
		},
	}
}

// createPrivate makes a file that must not exist, and leaves none if it fails.
func createPrivate(path string, content []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
