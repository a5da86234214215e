package moves

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
)

const (
	// documentKind names both the documents on disk and the table in Redis.
	documentKind = "tag-history"
	// saveDelay lets the tags of a long list share writes.
	saveDelay = 200 * time.Millisecond
	// retrySaveAfter is for a disk that has failed.
	retrySaveAfter = time.Minute
)

// Record is a tag's history as it is stored, and sent to other replicas.
type Record struct {
	Tag      storage.TagName `json:"tag"`
	Versions History         `json:"versions"`
}

const privateSuffix = " private"

// keyOf spells a tag as the key of its document, its row and its pin.
func keyOf(name storage.TagName) string {
	key := name.Repo.String() + ":" + name.Tag
	if name.Private {
		key += privateSuffix
	}
	return key
}

// nameOf undoes keyOf. A malformed key gives a name with no tag.
func nameOf(key string) storage.TagName {
	reference, private := strings.CutSuffix(key, privateSuffix)
	repo, tag := reference, ""
	if i := strings.LastIndexByte(reference, ':'); i >= 0 {
		repo, tag = reference[:i], reference[i+1:]
	}
	host, name, _ := strings.Cut(repo, "/")
	return storage.TagName{Repo: oci.Repo{Host: host, Name: name}, Tag: tag, Private: private}
}

func encode[T Record | row](value T) []byte {
	content, _ := json.Marshal(value) // Strings and times always encode.
	return content
}

func decode(content []byte) (r Record, valid bool) {
	err := json.Unmarshal(content, &r)
	return r, err == nil && r.Versions.isValid()
}

func (t *Tracker) load() error {
	documents, err := t.config.Store.Documents(documentKind)
	if err != nil {
		return err
	}
	for key, content := range documents {
		r, valid := decode(content)
		if !valid {
			t.config.Log.Error("a tag's stored history is damaged; it starts again from the cached digest", "tag", key)
			continue
		}
		t.put(r.Tag, r.Versions)
	}
	return nil
}

func (t *Tracker) keepSaving(ctx context.Context) {
	for t.saveSoon.Wait(ctx, retrySaveAfter) && pause.For(ctx, saveDelay) {
		_ = t.save() // The store reports a failure.
	}
}

func (t *Tracker) save() error {
	t.saving.Lock()
	defer t.saving.Unlock()
	names, documents := t.takeUnsaved()
	if len(documents) == 0 || t.config.Store.ReadOnly() {
		return nil
	}
	err := t.config.Store.SaveDocuments(documentKind, documents)
	if err != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, name := range names {
			t.unsaved[name] = true
		}
	}
	return err
}

// takeUnsaved gives nil as the document of a history that has been dropped.
func (t *Tracker) takeUnsaved() (names []storage.TagName, documents map[string][]byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	documents = map[string][]byte{}
	for name := range t.unsaved {
		names = append(names, name)
		documents[keyOf(name)] = nil
		if h := t.peek(name); len(h) > 0 {
			documents[keyOf(name)] = encode(Record{Tag: name, Versions: h})
		}
	}
	t.unsaved = map[storage.TagName]bool{}
	return names, documents
}
