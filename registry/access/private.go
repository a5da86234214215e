package access

import (
	"errors"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const privateKind = "private-repositories"

func (g *Grants) loadPrivate() error {
	// The only error is for a size that is not positive.
	g.private, _ = lru.NewWithEvict(maxGrants, func(repo oci.Repo, _ bool) { g.savePrivate(repo, nil) })
	documents, err := g.config.Store.Documents(privateKind)
	for key := range documents {
		host, name, _ := strings.Cut(key, "/")
		g.private.Add(oci.Repo{Host: host, Name: name}, true)
	}
	return err
}

func (g *Grants) savePrivate(repo oci.Repo, content []byte) {
	err := g.config.Store.SaveDocument(privateKind, repo.String(), content)
	if err != nil && !errors.Is(err, storage.ErrReadOnly) {
		g.config.Log.Error("whether a repository is private could not be saved", "repo", repo, "cause", err)
	}
}

// Private reports whether a repository is known to need credentials, so that asking without them would be a waste.
func (g *Grants) Private(repo oci.Repo) bool { return g.private.Contains(repo) }

// NotePrivate records whether a repository needs credentials.
func (g *Grants) NotePrivate(repo oci.Repo, private bool) {
	if !private {
		g.private.Remove(repo)
		return
	}
	known, _ := g.private.ContainsOrAdd(repo, true)
	if !known {
		g.savePrivate(repo, []byte("{}"))
	}
}
