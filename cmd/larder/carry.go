package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/cluster"
	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
	"github.com/larder/larder/warmers/layout"
)

type exportCommand struct {
	cmd    *cobra.Command
	image  string
	finder *listFinder
}

func newCacheExport() *cobra.Command {
	e := exportCommand{cmd: &cobra.Command{
		Use:   "export {[NAMESPACE/]NAME | --image REF} DIR|FILE.tar|-",
		Short: "Save a ready list's images, or one cached image, as an OCI layout",
		Example: "  larder cache export release release.tar\n" +
			"  larder cache export --image quay.io/team/app:v1 app.tar",
	}}
	e.cmd.Args = e.checkArguments
	e.cmd.Flags().StringVar(&e.image, "image", "", "`reference` of one cached image to save, in place of a list")
	server.MarkCommandLineOnly(e.cmd.Flags(), "image")
	e.finder = addSourceFlag(e.cmd)
	return withClient(e.cmd, cluster.Admin, e.run)
}

func (e *exportCommand) checkArguments(cmd *cobra.Command, args []string) error {
	switch {
	case e.image == "":
		return argumentCount(2, 2)(cmd, args)
	case e.finder.source != "":
		return errors.New("--source chooses a list, so it does not go with --image")
	}
	return argumentCount(1, 1)(cmd, args)
}

func (e *exportCommand) run(client api.Client, args []string) error {
	stream, err := e.open(client, args)
	if err != nil {
		return err
	}
	defer stream.Close() //nolint:errcheck // Only read.
	destination := args[len(args)-1]
	if destination != "-" {
		return saveLayout(stream, filepath.Clean(destination))
	}
	if _, err := io.Copy(e.cmd.OutOrStdout(), stream); err != nil {
		return brokenExport(err)
	}
	return nil
}

func brokenExport(cause error) error {
	return fmt.Errorf("the export broke off; if the server ended it, its log says why: %w", cause)
}

func (e *exportCommand) open(client api.Client, args []string) (io.ReadCloser, error) {
	ctx := e.cmd.Context()
	if e.image != "" {
		return client.ExportImage(ctx, e.image)
	}
	key, err := e.finder.find(ctx, client, args[0])
	if err != nil {
		return nil, err
	}
	return client.ExportByKey(ctx, key)
}

// saveLayout writes aside and then renames, so that a broken export leaves nothing that looks complete.
func saveLayout(stream io.Reader, path string) error {
	isTar := strings.HasSuffix(path, ".tar")
	if entries, _ := os.ReadDir(path); len(entries) > 0 {
		return fmt.Errorf("%s is not empty", path)
	}
	if info, err := os.Stat(path); err == nil && !isTar && !info.IsDir() {
		return fmt.Errorf("%s is a file; the name of a tar must end in .tar", path)
	}

	aside, err := os.MkdirTemp(filepath.Dir(path), ".larder-export-")
	if err != nil {
		return err
	}
	draft := filepath.Join(aside, "layout")
	if isTar {
		err = writeFile(draft, stream)
	} else {
		err = unpack(stream, draft, path)
	}
	if err != nil {
		err = brokenExport(err)
	} else {
		err = os.Rename(draft, path)
	}
	return errors.Join(err, os.RemoveAll(aside))
}

// unpack writes a layout to the folder draft, and makes way for its renaming to path.
func unpack(stream io.Reader, draft, path string) error {
	if err := layout.Unpack(stream, draft); err != nil {
		return err
	}
	_ = os.Remove(path) // An empty folder may stand there.
	return nil
}

func writeFile(path string, content io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

func newCacheImport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import NAME DIR|FILE.tar|-",
		Short: "Store an OCI layout's images, and make them a warm list",
		Args:  argumentCount(2, 2),
	}
	output := addFormatFlag(cmd)
	return withClient(cmd, cluster.Admin, func(client api.Client, args []string) error {
		if _, err := warmers.APIKey(args[0]); err != nil {
			return err
		}
		stream := cmd.InOrStdin()
		finish := func() error { return nil }
		if args[1] != "-" {
			stream, finish = pack(args[1])
		}
		status, err := client.Import(cmd.Context(), args[0], stream)
		if err := cmp.Or(finish(), err); err != nil {
			return err
		}

		status, err = awaitList(cmd.Context(), cmd, client, status)
		if err != nil {
			return err
		}
		return cmp.Or(printList(cmd, status, output.chosen), verdictOfList(status, false))
	})
}

// pack streams a layout. finish returns the error from reading it, if there was one.
func pack(source string) (stream io.Reader, finish func() error) {
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := layout.Pack(writer, source)
		packed <- err
		_ = writer.CloseWithError(err)
	}()
	return reader, func() error {
		_ = reader.Close()
		if err := <-packed; !errors.Is(err, io.ErrClosedPipe) {
			return err
		}
		return nil
	}
}
