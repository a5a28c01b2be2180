package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

func (p authFixture) jwt(secret string, expires time.Time) string {
	p.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(secret)}, nil)
	p.must(err)
	token, err := jwt.Signed(signer).Claims(jwt.Claims{Subject: p.user, Expiry: jwt.NewNumericDate(expires)}).Serialize()
	p.must(err)
	return token
}

func TestAccess_JWTNamesTheUser(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		later, names := time.Now().Add(time.Hour), []string{p.admin, "nobody"}
		if p.version == v5 { // which allows a password alone
			names = append(names, "")
		}
		for _, name := range names {
			p.expectToBeUser(p.connect(claiming(name, p.jwt(jwtSecret, later), p.transient())))
			for _, bad := range []string{p.jwt(strings.ToUpper(jwtSecret), later), p.jwt(jwtSecret, time.Now())} {
				p.open(claiming(name, bad, p.transient())).expectRefusal(0x86, 4)
			}
		}
	})
}

func TestAccess_ConnectionEndsWithItsJWT(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		var (
			c       *client
			expires time.Time
		)
		// The token is good for under a second, which a slow machine may miss.
		eventually.Check(p, func() error {
			expires = time.Now().Add(time.Second).Truncate(time.Second)
			c = p.open(claiming(p.user, p.jwt(jwtSecret, expires), p.transient()))
			connack, err := c.Await(packets.Connack)
			if err == nil && connack.ReasonCode != 0 {
				err = packets.Code{Code: connack.ReasonCode, Reason: connack.Properties.ReasonString}
			}
			return err
		})
		c.ExpectEnd(0xA0)
		p.expectWaited(expires, 0)
	})
}
