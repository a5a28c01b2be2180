package main

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/auth/passwd"
)

// passwordEditor has the short flags of mosquitto_passwd, so that scripts carry over.
type passwordEditor struct {
	batch, create, remove, hashAll bool
	scheme                         passwd.Scheme
}

func passwdCommand() *cobra.Command {
	var e passwordEditor
	cmd := &cobra.Command{
		Use:   "passwd FILE USER",
		Short: "Set or delete a user's password",
		Long: `Set a user's password in a file for serve --password-file, in Mosquitto's format.

The password is asked for, or is the first line of the standard input. A missing file is
made, readable by its owner alone. Running nodes take the change on SIGHUP.`,
		Example: `  braidmq passwd passwords.txt truck7
  braidmq passwd --delete passwords.txt truck7
  braidmq passwd --hash-all passwords.txt    # after adding many user:password lines`,
		ValidArgsFunction: completeFileFirst,
		RunE:              e.run,
	}
	flags := cmd.Flags()
	flags.BoolVarP(&e.batch, "batch", "b", false, "take the password as a third argument, where other users of this machine can see it")
	flags.BoolVarP(&e.create, "create", "c", false, "drop all that the file has")
	flags.BoolVarP(&e.remove, "delete", "D", false, "delete the user")
	flags.BoolVarP(&e.hashAll, "hash-all", "U", false, "hash every password that is in plain text; takes no user")
	flags.StringVarP((*string)(&e.scheme), "hash", "H", string(passwd.PBKDF2), "the `scheme`; argon2id is slower to guess, and to check")
	cmd.MarkFlagsMutuallyExclusive("batch", "hash-all")
	cmd.MarkFlagsMutuallyExclusive("create", "delete", "hash-all")
	// A password may start with a dash, and must not show up in an error.
	cmd.SetFlagErrorFunc(func(*cobra.Command, error) error {
		return errors.New("a flag is unknown or lacks its value; put -- before a password that starts with a dash (see braidmq passwd --help)")
	})
	return cmd
}

func (e *passwordEditor) run(cmd *cobra.Command, args []string) error {
	wanted := "FILE USER"
	if e.hashAll {
		wanted = "FILE"
	} else if e.batch && !e.remove {
		wanted += " PASSWORD"
	}
	if len(args) != len(strings.Fields(wanted)) {
		return usageError(cmd, fmt.Errorf("want the arguments %s", wanted))
	}
	if _, err := passwd.NewHash(e.scheme, ""); err != nil {
		return fmt.Errorf("--hash: %w", err)
	}
	change, err := e.change(cmd, args[1:])
	if err != nil {
		return err
	}
	if err := editInPlace(args[0], !e.remove && !e.hashAll, change); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	return nil
}

func (e *passwordEditor) change(cmd *cobra.Command, args []string) (_ func(text string) (string, error), err error) {
	switch {
	case e.hashAll:
		return func(text string) (string, error) { return passwd.HashAll(text, e.scheme) }, nil
	case e.remove:
		return func(text string) (string, error) { return passwd.Delete(text, args[0]) }, nil
	}
	if err := passwd.CheckName(args[0]); err != nil {
		return nil, err
	}
	password := args[len(args)-1]
	if !e.batch {
		if password, err = askPassword(cmd); err != nil {
			return nil, err
		}
	}
	if password == "" || len(password) > math.MaxUint16 {
		return nil, errors.New("a password must have 1 to 65,535 bytes")
	}
	hash, err := passwd.NewHash(e.scheme, password)
	return func(text string) (string, error) {
		if e.create {
			text = ""
		}
		return passwd.Set(text, args[0], hash), nil
	}, err
}
