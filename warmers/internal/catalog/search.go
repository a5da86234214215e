package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/larder/larder/internal/paging"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

// imagesPerRepository is how many of each repository's images a search shows.
const imagesPerRepository = 5

// Found is one page of the repositories that match a search.
type Found struct {
	Matching     int
	Repositories []Repository
}

// Repository is one page of a repository's images that match a search.
type Repository struct {
	Name     string
	Matching int
	Images   []Image
}

// Search finds the repositories that have an image whose reference contains text. It reads the manifests of only that page.
func (c *Catalog) Search(ctx context.Context, text string, page paging.Page) Found {
	wanted := newFilter(text)
	byRepo := c.readRecords(func(oci.Repo) bool { return true })
	maps.DeleteFunc(byRepo, func(_ oci.Repo, r *records) bool {
		return !slices.ContainsFunc(r.tags, wanted.matches) && !slices.ContainsFunc(r.manifests, wanted.matches)
	})
	repos := slices.SortedFunc(maps.Keys(byRepo), func(a, b oci.Repo) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Name, b.Name))
	})

	found := Found{Matching: len(repos), Repositories: []Repository{}}
	for _, repo := range paging.Cut(repos, page) {
		firstImages := paging.Page{Limit: imagesPerRepository}
		found.Repositories = append(found.Repositories, c.pageOf(ctx, repo, byRepo[repo], wanted, firstImages))
	}
	c.addPins(found.Repositories...)
	return found
}

// Repository gives a page of one repository's images whose references contain text.
func (c *Catalog) Repository(ctx context.Context, repo oci.Repo, text string, page paging.Page) Repository {
	byRepo := c.readRecords(func(r oci.Repo) bool { return r == repo })
	found := c.pageOf(ctx, repo, cmp.Or(byRepo[repo], new(records)), newFilter(text), page)
	c.addPins(found)
	return found
}

func (c *Catalog) pageOf(ctx context.Context, repo oci.Repo, r *records, wanted filter, page paging.Page) Repository {
	isUnwanted := func(ref oci.Reference) bool { return !isImage(ref) || !wanted.matches(ref) }
	refs := slices.DeleteFunc(slices.Concat(r.tags, c.untagged(ctx, r)), isUnwanted)
	if len(refs) == 0 && wanted.digest != "" {
		refs = slices.DeleteFunc(slices.Clone(r.manifests), isUnwanted) // The digest may be that of one platform.
	}
	slices.SortFunc(refs, tagsFirst)
	refs = slices.Compact(refs) // A tag has two records if it has been pulled with and without credentials.

	found := Repository{Name: repo.String(), Matching: len(refs), Images: []Image{}}
	describer := c.newDescriber()
	for _, ref := range paging.Cut(refs, page) {
		found.Images = append(found.Images, c.image(ctx, describer, ref))
	}
	return found
}

func tagsFirst(a, b oci.Reference) int {
	if (a.Tag == "") != (b.Tag == "") {
		return cmp.Compare(b.Tag, a.Tag)
	}
	return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.Digest, b.Digest))
}

// records is what the store knows of a repository without reading a file. Every reference has a digest.
type records struct{ tags, manifests []oci.Reference }

func (c *Catalog) readRecords(wanted func(oci.Repo) bool) map[oci.Repo]*records {
	byRepo := map[oci.Repo]*records{}
	stored := map[oci.Reference]bool{}
	for _, ref := range c.Store.Manifests() {
		if wanted(ref.Repo) {
			if byRepo[ref.Repo] == nil {
				byRepo[ref.Repo] = new(records)
			}
			byRepo[ref.Repo].manifests = append(byRepo[ref.Repo].manifests, ref)
			stored[ref] = true
		}
	}
	for name, d := range c.Store.Tags() {
		if stored[oci.Reference{Repo: name.Repo, Digest: d}] {
			byRepo[name.Repo].tags = append(byRepo[name.Repo].tags, oci.Reference{Repo: name.Repo, Tag: name.Tag, Digest: d})
		}
	}
	return byRepo
}

// untagged gives the manifests that no tag or index leads to.
func (c *Catalog) untagged(ctx context.Context, r *records) []oci.Reference {
	reached := map[oci.Digest]bool{}
	for _, tag := range r.tags {
		reached[tag.Digest] = true
	}
	for _, ref := range r.manifests {
		holding, _ := c.Store.PeekHolding(ref.Repo, ref.Digest, storage.AsManifest)
		if holding.MediaType == oci.MediaTypeManifest || holding.MediaType == oci.MediaTypeDockerManifest {
			continue // It names only blobs.
		}
		manifest, _ := c.Mirror.Inventory().Manifest(ctx, ref)
		links, _ := manifest.Links() // One that is opaque, or has been evicted since, has none.
		for _, child := range links.Manifests {
			reached[child.Digest] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(r.manifests), func(ref oci.Reference) bool { return reached[ref.Digest] })
}

// filter matches a part of a reference, in any case.
type filter struct {
	// names are the text before any digest: as it was typed, and as a runtime would spell it.
	names  []string
	digest string
}

func newFilter(text string) filter {
	text = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "docker://")
	text = strings.TrimSuffix(text, "…") // The console cuts digests short with it.
	if strings.HasPrefix(text, "sha256:") || strings.HasPrefix(text, "sha512:") {
		text = "@" + text
	}
	name, digest, hasDigest := strings.Cut(text, "@")
	f := filter{names: []string{name}, digest: digest}

	if ref, err := oci.ParseReference(name); err == nil {
		spelled := ref.Repo.String()
		// Beside a digest, a tag counts for nothing.
		if strings.HasSuffix(name, ":"+ref.Tag) && !hasDigest {
			spelled += ":" + ref.Tag
		}
		f.names = append(f.names, spelled)
	}
	return f
}

func (f filter) matches(ref oci.Reference) bool {
	name := ref.Repo.String()
	if ref.Tag != "" {
		name += ":" + strings.ToLower(ref.Tag)
	}
	isInName := func(part string) bool { return strings.Contains(name, part) }
	return strings.Contains(string(ref.Digest), f.digest) && slices.ContainsFunc(f.names, isInName)
}
