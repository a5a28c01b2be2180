package node_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"testing"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func giveCertificate(t *testing.T, config *node.Config) (trust *tls.Config) {
	cert := mqtttest.NewCertificate(t)
	config.TLSCertFile, config.TLSKeyFile = newFile(t, string(cert.CertPEM)), newFile(t, string(cert.KeyPEM))
	return cert.Client
}

func TestReloadRenewsTheCertificateOfEveryListener(t *testing.T) {
	config := newConfig(t, "a")
	config.MQTTS, config.WSS, config.HTTPS, config.AdminTokenFile = anyPort, anyPort, anyPort, newFile(t, firstToken)
	old, renewed := giveCertificate(t, &config), mqtttest.NewCertificate(t)
	n := start(t, config)
	status := func(trust *tls.Config, token string) error {
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
		_, err := api.Call[api.Status](testContext(t), api.Caller{Client: client, Token: token}, http.MethodGet, "https://"+n.HTTPSAddr()+"/v1/status")
		return err
	}
	expectServed := func(trust *tls.Config) {
		t.Helper()
		must(t, status(trust, firstToken))
		mqtttest.Dial(t, "mqtts", n.MQTTSAddr(), trust).Close()
		mqtttest.Dial(t, "wss", n.WSSAddr(), trust).Close()
	}
	expectServed(old)
	connected := connectOver(t, mqtttest.Dial(t, "mqtts", n.MQTTSAddr(), old), mqtttest.Options{ID: "c"})

	rewrite(t, config.TLSCertFile, string(renewed.CertPEM))
	if n.Reload() == nil {
		t.Error("a certificate was loaded before its key was there")
	}
	expectServed(old)
	rewrite(t, config.TLSKeyFile, string(renewed.KeyPEM))
	must(t, n.Reload())
	expectServed(renewed.Client)
	connected.Ping()

	if err := status(renewed.Client, ""); !errors.Is(err, api.ErrUnauthorized) {
		t.Errorf("HTTPS without the token: %v", err)
	}
}

func TestHTTPSRefusesOldTLSAndHTTP2WhateverAnEmbedderAllows(t *testing.T) {
	cert := mqtttest.NewCertificate(t)
	lax := &tls.Config{Certificates: cert.Server.Certificates, MinVersion: tls.VersionTLS10, NextProtos: []string{"h2", "http/1.1"}}
	for name, own := range map[string]*tls.Config{
		"for all":         lax,
		"for each client": {GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return lax, nil }},
	} {
		config, offer := newConfig(t, "a"), cert.Client.Clone()
		config.HTTPS, config.TLS, offer.NextProtos = anyPort, own, lax.NextProtos
		addr := launch(t, config).HTTPSAddr()
		conn := mqtttest.Dial(t, "mqtts", addr, offer).(*tls.Conn)
		if must(t, conn.Close()); conn.ConnectionState().NegotiatedProtocol == "h2" {
			t.Errorf("with a configuration %s, HTTPS speaks HTTP/2", name)
		}
		offer.MinVersion, offer.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
		if err := tls.Client(mqtttest.Dial(t, "mqtt", addr, nil), offer).HandshakeContext(testContext(t)); err == nil {
			t.Errorf("with a configuration %s, HTTPS speaks TLS 1.1", name)
		}
	}
}
