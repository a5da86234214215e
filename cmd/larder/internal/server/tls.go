package server

import (
	"crypto/tls"
	"fmt"
	"net/http"

	"github.com/spf13/pflag"

	"github.com/larder/larder/internal/reload"
	"github.com/larder/larder/internal/text"
)

// tlsSettings are one listener's.
type tlsSettings struct {
	prefix, cert, key, clientCA string
	// generated, if set, stands in for the files.
	generated func(*tls.ClientHelloInfo) (*tls.Certificate, error)
}

func (t *tlsSettings) addFlags(flags *pflag.FlagSet, prefix, listener string) {
	t.prefix = "--" + prefix
	flags.StringVar(&t.cert, prefix+"tls-cert", "", "certificate `file` of the "+listener+" listener; read again when it changes")
	flags.StringVar(&t.key, prefix+"tls-key", "", "`file` with that certificate's key")
	flags.StringVar(&t.clientCA, prefix+"tls-client-ca", "", "CA `file` that must have certified the "+listener+" listener's clients")
}

// config is nil for plain HTTP.
func (t tlsSettings) config(report func(error)) (*tls.Config, error) {
	if t.cert+t.key+t.clientCA == "" && t.generated != nil {
		return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: t.generated}, nil
	} else if t.cert+t.key+t.clientCA == "" {
		return nil, nil
	}
	if t.cert == "" || t.key == "" {
		return nil, fmt.Errorf("TLS needs both %stls-cert and %[1]stls-key", t.prefix)
	}
	current, err := reload.New(t.load, report, t.cert, t.key, t.clientCA)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current.Get(), nil }}, err
}

func (t tlsSettings) load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(t.cert, t.key)
	if err != nil {
		return nil, fmt.Errorf("%stls-cert and its key: %w", t.prefix, err)
	}
	// HTTP/1.1 only, where a response can close short.
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}, NextProtos: []string{"http/1.1"}}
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
