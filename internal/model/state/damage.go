package state

import (
	"errors"
	"fmt"
)

// ErrDamaged is in every error that means that stored bytes are wrong or missing. An I/O
// error or a full disk is not damage.
var ErrDamaged = errors.New("damaged")

// Damaged is the ErrDamaged for one file.
func Damaged(path string, cause error) error {
	return fmt.Errorf("%s is %w: %w", path, ErrDamaged, cause)
}
