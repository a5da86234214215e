package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/warmers/api"
)

// withClient makes cmd a client of the admin API, which run gets. role is what it needs in a cluster.
func withClient(cmd *cobra.Command, role cluster.Role, run func(client api.Client, args []string) error) *cobra.Command {
	return withConnection(connection{cmd: cmd, role: role}, run)
}

func withConnection(connection connection, run func(client api.Client, args []string) error) *cobra.Command {
	cmd := connection.cmd
	connection.addFlags()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := connection.open()
		if err == nil {
			err = run(client, args)
		}
		return explainFailure(cmd, client, err)
	}
	return cmd
}

// explainFailure tells a server that could not answer, which is inconclusive, from a call that was wrong.
func explainFailure(cmd *cobra.Command, client api.Client, err error) error {
	if refused, ok := errors.AsType[*cluster.RefusedError](err); ok {
		return errors.New(printable(refused.Error()))
	}
	if unreachable, ok := errors.AsType[*cluster.UnreachableError](err); ok {
		cmd.PrintErrln("larder:", printable(unreachable.Error()))
		return exitInconclusive
	}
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

// isFinal reports whether a call would fail in the same way if it were made again.
func isFinal(err error) bool {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem.Status != http.StatusServiceUnavailable
	}
	_, refused := errors.AsType[*cluster.RefusedError](err)
	return refused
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
