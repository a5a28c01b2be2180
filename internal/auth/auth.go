// Package auth defines Rules, which say who may connect over MQTT and what they may do. Package node loads them, and
// mqttbridge/internal/access enforces them. Each package below this one handles one kind of credential or rule.
package auth

import (
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/webtoken"
)

// Rules are a node's access rules, as read from its files at one time. They never change once they are in force: a
// reload makes new ones. The zero Rules allow everyone everything.
type Rules struct {
	// Passwords and ACL are nil if their files are not configured.
	Passwords    *passwd.File
	ACL          *acl.File
	Tokens       webtoken.Verifier
	Certificates clientcert.Authority
	// CertificateLogin lets a client with a certificate log in without a password, even if passwords are checked.
	CertificateLogin bool
	// Anonymous also admits clients that have no credentials.
	Anonymous bool
	// HooksCheckReplays means that the embedding program's hooks were written with replays in mind, so they can allow a
	// replay when there is no ACL file.
	HooksCheckReplays bool
}

// ChecksPasswords reports whether a CONNECT's password is checked, against a password file or as a JWT.
func (r *Rules) ChecksPasswords() bool { return r.Passwords != nil || len(r.Tokens.Keys) > 0 }

// ChecksCertificates reports whether client certificates are checked.
func (r *Rules) ChecksCertificates() bool { return r.Certificates.Roots != nil }
