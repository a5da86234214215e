package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/larder/larder/warmers/api"
)

// withClient makes cmd a client of the admin API, which run gets.
func withClient(cmd *cobra.Command, run func(client api.Client, args []string) error) *cobra.Command {
	var direct directSettings
	direct.addFlags(cmd.Flags())

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := resolveSettings(cmd, nil); err != nil {
			return err
		}
		client, err := direct.client()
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

// argumentCount is a check on arguments whose message is the command's usage.
func argumentCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
