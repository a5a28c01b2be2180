package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// passwordEditor holds passwd's flags. Their short forms are those of mosquitto_passwd, so that existing scripts keep working.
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
	// pflag's error would quote the unknown flag, which may be a password that starts with a dash.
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

// change returns the edit that the flags ask for.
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

// askPassword prompts twice on a terminal. Otherwise it reads the first line of the standard input.
func askPassword(cmd *cobra.Command) (string, error) {
	terminal, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(terminal.Fd())) {
		var line []byte
		err := unlessCancelled(cmd.Context(), errInterrupted, func() (err error) {
			line, err = bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 128*limits.KiB)).ReadBytes('\n')
			return err
		})
		if err != nil && !errors.Is(err, io.EOF) {
			return "", fmt.Errorf("read the password: %w", err)
		}
		text, err := textfile.Text(line)
		return strings.TrimRight(text, "\r\n"), err
	}
	fd := int(terminal.Fd())
	if echoing, err := term.GetState(fd); err == nil {
		defer func() { _ = term.Restore(fd, echoing) }() // An interrupt would otherwise leave the echo off.
	}
	var typed [2]string
	for i, prompt := range [...]string{"Password: ", "Again: "} {
		fmt.Fprint(cmd.ErrOrStderr(), prompt)
		err := unlessCancelled(cmd.Context(), errInterrupted, func() error {
			password, err := term.ReadPassword(fd)
			typed[i] = string(password)
			return err
		})
		fmt.Fprintln(cmd.ErrOrStderr())
		if err != nil {
			return "", fmt.Errorf("read the password: %w", err)
		}
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ, and nothing is changed")
	}
	return typed[0], nil
}

// editInPlace overwrites the file instead of replacing it. That keeps its owner, mode and links, and works when a
// container mounts the single file. The backup file locks out a second editor, and holds the old content after a crash.
func editInPlace(path string, mayCreate bool, change func(text string) (string, error)) error {
	backup, err := os.OpenFile(path+".backup", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("another braidmq passwd is running, or one was cut short: check the file against %s.backup, and delete that", path)
	} else if err != nil {
		return err
	}
	old, changed, err := changeText(path, mayCreate, change)
	if err == nil {
		_, err = backup.Write(old)
	}
	var f *os.File
	if err = errors.Join(err, backup.Sync(), backup.Close()); err == nil {
		f, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if err != nil {
		return errors.Join(err, os.Remove(backup.Name()))
	}
	if _, err = f.WriteString(changed); err == nil {
		err = f.Truncate(int64(len(changed)))
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("%w: what it held is in %s", err, backup.Name())
	}
	return os.Remove(backup.Name())
}

// changeText returns the content before and after the change. It fails if a node would refuse the result.
func changeText(path string, mayCreate bool, change func(text string) (string, error)) (old []byte, text string, err error) {
	if old, err = textfile.Read(path, limits.RulesFileBytes); err == nil || mayCreate && errors.Is(err, fs.ErrNotExist) {
		text, err = textfile.Text(old)
	}
	if err == nil {
		text, err = change(text)
	}
	if err == nil {
		_, err = passwd.Parse(text)
	}
	return old, text, err
}
