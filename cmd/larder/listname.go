package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder/larder/cmd/larder/internal/server"
	"github.com/larder/larder/warmers"
	"github.com/larder/larder/warmers/api"
)

// listFinder turns NAME or NAMESPACE/NAME, and --source, into the key of one list.
type listFinder struct {
	source string
}

func addSourceFlag(cmd *cobra.Command) *listFinder {
	f := &listFinder{}
	cmd.Flags().StringVar(&f.source, "source", "",
		"`source` of the list, if several have its name: api, file, cluster or admission")
	server.MarkCommandLineOnly(cmd.Flags(), "source")
	return f
}

// find looks through all the lists, since the server would prefer the API's own in silence.
func (f *listFinder) find(ctx context.Context, client api.Client, name string) (warmers.Key, error) {
	wanted := warmers.Key{Source: f.source, Name: name}
	// The namespace of a file's list is a folder, so it has slashes of its own.
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		wanted.Namespace = name[:i]
		wanted.Name = name[i+1:]
	}
	all, err := client.Lists(ctx)
	if err != nil {
		return warmers.Key{}, err
	}

	var found []warmers.Key
	for _, list := range all.WarmLists {
		if list.Key == wanted {
			return list.Key, nil
		}
		sameSource := wanted.Source == "" || wanted.Source == list.Source
		sameNamespace := wanted.Namespace == "" || wanted.Namespace == list.Namespace
		if list.Name == wanted.Name && sameSource && sameNamespace {
			found = append(found, list.Key)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return warmers.Key{}, ambiguousName(name, found)
	case f.source != "":
		return warmers.Key{}, fmt.Errorf("there is no warm list %q from the source %q", name, f.source)
	}
	return warmers.Key{}, fmt.Errorf("there is no warm list %q", name)
}

func ambiguousName(name string, found []warmers.Key) error {
	var choices strings.Builder
	for _, key := range found {
		fmt.Fprintf(&choices, "\n  %s --source %s", fullName(key), printable(key.Source))
	}
	return fmt.Errorf("%q fits %d lists; choose one with NAMESPACE/NAME or --source:%s", name, len(found), &choices)
}

// fullName spells a list's name as the commands take it.
func fullName(key warmers.Key) string {
	if key.Namespace == "" {
		return printable(key.Name)
	}
	return printable(key.Namespace + "/" + key.Name)
}
