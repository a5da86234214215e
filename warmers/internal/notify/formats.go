// Package notify takes in the notifications that registries send when a tag is pushed or deleted.
package notify

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// Hint is a registry's word that a tag has changed. Nothing else in a notification is used.
type Hint struct {
	// Host and Path name the repository as the registry knows it.
	Host, Path string
	// Tag is empty if something was deleted by its digest.
	Tag string
}

// body has the fields of all the formats.
type body struct {
	Events *[]distributionEvent `json:"events"`

	// Harbor's default format has EventData, and its CloudEvents format Data.
	Type      string       `json:"type"`
	EventData *harborEvent `json:"event_data"`
	Data      *harborEvent `json:"data"`
}

type distributionEvent struct {
	Action string
	Target struct{ Repository, Tag, URL string }
	// Request is the client's, whose Host is what it called the registry.
	Request struct{ Host string }
}

type harborEvent struct {
	Resources []struct {
		Tag string
		URL string `json:"resource_url"`
	}
	Repository struct {
		FullName string `json:"repo_full_name"`
	}
}

// Parse reads a notification of distribution or Harbor. Other events than pushes of tags and deletions give no hint.
func Parse(content []byte) ([]Hint, error) {
	var b body
	if err := json.Unmarshal(content, &b); err != nil {
		return nil, fmt.Errorf("the body is not a notification in JSON: %w", err)
	}
	switch {
	case b.Events != nil:
		return hintsOfDistribution(*b.Events), nil
	case b.Type != "":
		return hintsOfHarbor(b.Type, cmp.Or(b.EventData, b.Data, new(harborEvent))), nil
	}
	return nil, errors.New(`the body has neither distribution's "events" nor Harbor's "type"`)
}

func hintsOfDistribution(events []distributionEvent) (hints []Hint) {
	for _, e := range events {
		hint := Hint{Host: e.Request.Host, Path: e.Target.Repository, Tag: e.Target.Tag}
		// This has the registry's configured name, even behind a proxy.
		if target, err := url.Parse(e.Target.URL); err == nil && target.Host != "" {
			hint.Host = target.Host
		}
		hints = appendHint(hints, hint, e.Action == "push", e.Action == "delete")
	}
	return hints
}

func hintsOfHarbor(kind string, event *harborEvent) (hints []Hint) {
	pushed := kind == "PUSH_ARTIFACT" || kind == "harbor.artifact.pushed"
	deleted := kind == "DELETE_ARTIFACT" || kind == "harbor.artifact.deleted"
	for _, resource := range event.Resources {
		host, _, _ := strings.Cut(resource.URL, "/")
		hints = appendHint(hints, Hint{Host: host, Path: event.Repository.FullName, Tag: resource.Tag}, pushed, deleted)
	}
	return hints
}

func appendHint(hints []Hint, hint Hint, pushed, deleted bool) []Hint {
	if !oci.ValidTag(hint.Tag) { // Harbor puts the digest there if there is no tag.
		hint.Tag = ""
	}
	if pushed && hint.Tag != "" || deleted {
		return append(hints, hint)
	}
	return hints
}
