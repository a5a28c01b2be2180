package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/textfile"
	"github.com/braidmq/braidmq/internal/platform/limits"
)

// editInPlace keeps the file's owner, mode and links, and works on a container's mount of one file.
// The backup is both the lock against a second editor, and what a crash leaves.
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

// changeText refuses a result that a node would.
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
