// Package auth is a node's rules for its MQTT clients, as read from its files at one time.
package auth

import (
	"github.com/braidmq/braidmq/internal/auth/acl"
	"github.com/braidmq/braidmq/internal/auth/clientcert"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/webtoken"
)

// Rules are never changed once they are in force. The zero Rules admit everyone to everything.
type Rules struct {
	// Passwords and ACL are nil without their files.
	Passwords    *passwd.File
	ACL          *acl.File
	Tokens       webtoken.Verifier
	Certificates clientcert.Authority
	// CertificateLogin lets a certificate do without a password where passwords are checked too.
	CertificateLogin bool
	// Anonymous admits clients without credentials beside those with.
	Anonymous bool
	// HooksCheckReplays lets hooks alone allow a replay.
	HooksCheckReplays bool
}

// ChecksPasswords reports whether a CONNECT's password can prove anything.
func (r *Rules) ChecksPasswords() bool { return r.Passwords != nil || len(r.Tokens.Keys) > 0 }

// ChecksCertificates reports whether a client's certificate can.
func (r *Rules) ChecksCertificates() bool { return r.Certificates.Roots != nil }
