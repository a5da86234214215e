package main

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/pflag"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/warmers/api"
)

// localAddress is where larder serve listens by default. Tests move it.
var localAddress = "127.0.0.1:5001"

// directSettings say how to call a server's admin listener.
type directSettings struct {
	address   string
	tokenFile string
	ca        string
	cert      string
	key       string
}

func (d *directSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&d.address, "server", "",
		"`URL` of the admin listener (default: "+localAddress+" if it answers, or else through the kubeconfig)")
	flags.StringVar(&d.tokenFile, "token-file", "", "`file` with the admin API's bearer token")
	flags.StringVar(&d.ca, "server-ca", "", "CA `file` of an https server")
	flags.StringVar(&d.cert, "client-cert", "", "certificate `file`, for a server that asks for one")
	flags.StringVar(&d.key, "client-key", "", "`file` with that certificate's key")
}

func (d directSettings) given() bool { return d != directSettings{} }

func (d directSettings) client() (client api.Client, err error) {
	client.Server = cmp.Or(d.address, localAddress)
	if !strings.Contains(client.Server, "://") {
		client.Server = "http://" + client.Server
	}
	if u, err := url.Parse(client.Server); err != nil || u.Host == "" {
		return client, fmt.Errorf("--server %q is not a URL", d.address)
	}

	if d.tokenFile != "" {
		client.Token, err = text.ReadSecret(d.tokenFile)
		if err != nil {
			return client, fmt.Errorf("--token-file: %w", err)
		}
	}
	client.Transport, err = transportWith(d.ca, d.cert, d.key)
	return client, err
}

func transportWith(ca, cert, key string) (http.RoundTripper, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pool, err := text.ReadCertPool(ca)
		if err != nil {
			return nil, fmt.Errorf("--server-ca %w", err)
		}
		config.RootCAs = pool
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("--client-cert and --client-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config}, nil
}
