package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/internal/text"
	"github.com/larder/larder/warmers/api"
)

// withClient makes cmd a client of the admin API, which run gets.
func withClient(cmd *cobra.Command, run func(client api.Client, args []string) error) *cobra.Command {
	var address, tokenFile string
	cmd.Flags().StringVar(&address, "server", "http://127.0.0.1:5001", "`URL` of the admin listener")
	cmd.Flags().StringVar(&tokenFile, "token-file", "", "`file` with the admin API's bearer token")
	var ca, cert, key string
	cmd.Flags().StringVar(&ca, "server-ca", "", "CA `file` of an https server")
	cmd.Flags().StringVar(&cert, "client-cert", "", "certificate `file`, for a server that asks for one")
	cmd.Flags().StringVar(&key, "client-key", "", "`file` with that certificate's key")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := resolveSettings(cmd, nil); err != nil {
			return err
		}
		client := api.Client{Server: address}
		if !strings.Contains(address, "://") {
			client.Server = "http://" + address
		}
		if u, err := url.Parse(client.Server); err != nil || u.Host == "" {
			return fmt.Errorf("--server %q is not a URL", address)
		}

		if tokenFile != "" {
			client.Token, err = text.ReadSecret(tokenFile)
			if err != nil {
				return fmt.Errorf("--token-file: %w", err)
			}
		}
		client.Transport, err = transportWith(ca, cert, key)
		if err != nil {
			return err
		}

		err = run(client, args)
		if failed, ok := errors.AsType[*url.Error](err); ok {
			cmd.PrintErrf("larder: cannot reach %s: %v\n", client.Server, failed.Err)
			if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
				cmd.PrintErrln("larder: --server-ca names the CA of a server's certificate")
			}
			return exitInconclusive
		}
		if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status/100 == 5 {
			cmd.PrintErrln("larder:", printable(problem.Detail))
			return exitInconclusive
		}
		return err
	}
	return cmd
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

// argumentCount is a check on arguments whose message is the command's usage.
func argumentCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
