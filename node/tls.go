package node

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
)

// reloadableTLS gives each handshake the certificates of the latest reload. Without a certificate file it returns
// Config.TLS, which may be nil.
func (n *Node) reloadableTLS(pick func(*credentials) *tls.Config) *tls.Config {
	if n.config.TLSCertFile == "" {
		return n.config.TLS
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return pick(n.credentials.Load()), nil }}
}

// legacyCipherSuites are the AES suites that crypto/tls leaves out by default. axTLS and a minimal BearSSL
// support only those with RSA key exchange. RC4 and 3DES are broken, and stay out.
var legacyCipherSuites = []uint16{
	tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
	tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA, tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
	tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256,
}

// mqttTLSFrom adds the settings of MQTTS and WSS to a copy of base. crypto/tls chooses a suite by its own order, so a client
// gets a legacy one only if it has no better.
func (c Config) mqttTLSFrom(base *tls.Config, clientCAs *x509.CertPool) *tls.Config {
	config := base.Clone()
	// The handshake only asks for the client's certificate. The bridge verifies it.
	config.ClientCAs = clientCAs
	if c.RequireCertificate {
		config.ClientAuth = tls.RequireAnyClientCert
	} else if c.TLSClientCAFile != "" {
		config.ClientAuth = tls.RequestClientCert
	}
	if c.TLSLegacyCiphers {
		config.CipherSuites = slices.Clone(legacyCipherSuites)
		for _, suite := range tls.CipherSuites() {
			config.CipherSuites = append(config.CipherSuites, suite.ID)
		}
	}
	return config
}

// restrictForHTTPS returns a copy of config that refuses old versions of TLS, and HTTP/2, whose streams would bypass
// the limit on sockets. A configuration from GetConfigForClient replaces the whole, so it is restricted too.
func restrictForHTTPS(config *tls.Config) *tls.Config {
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.NextProtos, config.MinVersion = nil, max(config.MinVersion, tls.VersionTLS12)
	if choose := config.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			return restrictForHTTPS(chosen), err
		}
	}
	return config
}
