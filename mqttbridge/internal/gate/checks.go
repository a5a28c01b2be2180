package gate

import (
	"context"
	"errors"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/meter"
)

// checker does the parts of judging a client that cost processor time.
type checker interface {
	// password is passwd.Hasher.Check.
	password(ctx context.Context, f *passwd.File, name, password string) error
	// signature calls verify, unless it returns an error.
	signature(ctx context.Context, verify func()) error
}

// PasswordLoad is how the password checks of new clients stand.
func (g *Gate) PasswordLoad() meter.Admission { return g.passwords.Load() }

// loginChecker takes turns with the other clients that are logging in.
type loginChecker struct {
	gate  *Gate
	login Login
}

func (c loginChecker) password(ctx context.Context, f *passwd.File, name, password string) error {
	if f.HasPassed(name, password) {
		return nil
	}
	turn, err := c.gate.passwords.Wait(ctx, accept.Request{From: c.login.Socket.RemoteAddr(), Gone: c.login.Gone})
	if err != nil {
		return err
	}
	defer turn.End()
	return c.gate.hasher.Check(ctx, f, name, password)
}

func (c loginChecker) signature(ctx context.Context, verify func()) error {
	turn, err := accept.SignatureTurn(ctx, c.login.Socket, c.login.Gone)
	if err != nil {
		return err
	}
	defer turn.End()
	verify()
	return nil
}

// reloadChecker is for one reload, which judges one client at a time. A fleet with one password costs it
// one hash, and a user who is gone none: those clients learn nothing from the time that it takes.
type reloadChecker struct {
	hasher  *passwd.Hasher
	refused map[[2]string]bool
}

func (c reloadChecker) password(ctx context.Context, f *passwd.File, name, password string) error {
	if !f.Has(name) || c.refused[[2]string{name, password}] {
		return passwd.ErrWrong
	}
	err := c.hasher.Check(ctx, f, name, password)
	if errors.Is(err, passwd.ErrWrong) {
		c.refused[[2]string{name, password}] = true
	}
	return err
}

func (reloadChecker) signature(_ context.Context, verify func()) error {
	verify()
	return nil
}
