package server

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/pflag"

	"github.com/larder/larder/internal/reload"
	"github.com/larder/larder/internal/text"
)

// tlsSettings hold the TLS files of one listener.
type tlsSettings struct {
	prefix   string // of its flags
	cert     string
	key      string
	clientCA string
	// generated, if set, stands in for the files.
	generated func(*tls.ClientHelloInfo) (*tls.Certificate, error)
}

func (t *tlsSettings) addFlags(flags *pflag.FlagSet, prefix, listener string) {
	t.prefix = "--" + prefix
	flags.StringVar(&t.cert, prefix+"tls-cert", "",
		"certificate `file` of the "+listener+" listener; read again when it changes")
	flags.StringVar(&t.key, prefix+"tls-key", "", "`file` with that certificate's key")
	flags.StringVar(&t.clientCA, prefix+"tls-client-ca", "",
		"CA `file` that client certificates must be signed by, on the "+listener+" listener")
}

// config is nil for plain HTTP.
func (t tlsSettings) config(report func(error)) (*tls.Config, error) {
	noFiles := t.cert == "" && t.key == "" && t.clientCA == ""
	if noFiles && t.generated != nil {
		return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: t.generated}, nil
	}
	if noFiles {
		return nil, nil
	}
	if t.cert == "" || t.key == "" {
		return nil, fmt.Errorf("TLS needs both %stls-cert and %[1]stls-key", t.prefix)
	}
	current, err := reload.New(t.load, report, t.cert, t.key, t.clientCA)
	latest := func(*tls.ClientHelloInfo) (*tls.Config, error) { return current.Get(), nil }
	return &tls.Config{GetConfigForClient: latest}, err
}

func (t tlsSettings) load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(t.cert, t.key)
	if err != nil {
		return nil, fmt.Errorf("%stls-cert and its key: %w", t.prefix, err)
	}
	// HTTP/1.1 only, where a response can close short.
	config := &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{pair},
		NextProtos:   []string{"http/1.1"},
	}
	if t.clientCA == "" {
		return config, nil
	}
	// Probes have no certificate, so it is the routes that insist on one.
	config.ClientAuth = tls.VerifyClientCertIfGiven
	config.ClientCAs, err = text.ReadCertPool(t.clientCA)
	if err != nil {
		return nil, fmt.Errorf("%stls-client-ca %w", t.prefix, err)
	}
	return config, nil
}

// requireClient refuses requests without a client certificate, if there is a CA for them.
func (t tlsSettings) requireClient(next http.Handler) http.Handler {
	if t.clientCA == "" {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.TLS.VerifiedChains) == 0 {
			http.Error(w, "a client certificate is needed", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (t tlsSettings) scheme() string {
	if t.cert != "" {
		return "https://"
	}
	return "http://"
}

// forPeers is the configuration with which this replica calls the others.
func (t tlsSettings) forPeers() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true, VerifyConnection: t.verifyPeer}
}

// verifyPeer accepts a certificate that is valid for the peer's name, or that is
// this replica's own: replicas share one, and it cannot name their addresses.
func (t tlsSettings) verifyPeer(state tls.ConnectionState) error {
	leaf := state.PeerCertificates[0]
	own, err := tls.LoadX509KeyPair(t.cert, t.key)
	if err == nil && bytes.Equal(own.Certificate[0], leaf.Raw) {
		return nil
	}
	if state.ServerName == "" {
		return errors.New("a replica that is reached by its address must have the same certificate as this one")
	}

	options := x509.VerifyOptions{DNSName: state.ServerName, Intermediates: x509.NewCertPool()}
	for _, c := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(c)
	}
	_, err = leaf.Verify(options)
	return err
}
