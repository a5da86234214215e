package reconcile

import (
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage"
	"github.com/larder/larder/warmers/internal/replica"
	"github.com/larder/larder/warmers/preflight"
)

const (
	verdictsKind = "verdicts"
	verdictsName = "broken"
)

// knownVerdicts remembers which images are broken upstream, so that an outage does not hide
// that. Those of held images are saved, since the mirror may have the only copy.
type knownVerdicts struct {
	broken  map[replica.ImageKey]brokenVerdict
	unsaved bool
}

type brokenVerdict struct {
	Image   replica.ImageKey  `json:"image"`
	Verdict preflight.Verdict `json:"verdict"`
	Detail  string            `json:"detail"`
	Digest  oci.Digest        `json:"digest,omitempty"`
	// Since is when the upstream first said so.
	Since time.Time `json:"since"`

	held bool
}

func loadVerdicts(store *storage.Store) (*knownVerdicts, error) {
	documents, err := store.Documents(verdictsKind)
	if err != nil {
		return nil, err
	}
	var saved []brokenVerdict
	_ = json.Unmarshal(documents[verdictsName], &saved) // With none, the next checks tell.
	known := &knownVerdicts{broken: map[replica.ImageKey]brokenVerdict{}}
	for _, verdict := range saved {
		verdict.held = true
		known.broken[verdict.Image] = verdict
	}
	return known, nil
}

// consider notes what a check has found, and returns the verdict to show.
func (k *knownVerdicts) consider(key replica.ImageKey, found preflight.Result) preflight.Result {
	last, wasBroken := k.broken[key]
	unanswered := found.Verdict == preflight.Unreachable || found.Verdict == preflight.RateLimited
	pushedAgain := found.Digest != "" && found.Digest != last.Digest
	switch {
	case found.Verdict.Broken() && (found.Verdict != last.Verdict || found.Digest != last.Digest):
		k.forget(key)
		k.broken[key] = brokenVerdict{
			Image: key, Verdict: found.Verdict, Detail: found.Detail, Digest: found.Digest, Since: time.Now(),
		}
	case found.Verdict.Broken():
		// It is known already.
	case wasBroken && unanswered && !pushedAgain:
		warning := fmt.Sprintf("this has been its verdict since %s, and could not be confirmed now: %s",
			last.Since.UTC().Format(time.RFC3339), found.Detail)
		found.Warnings = append(found.Warnings, warning)
		found.Verdict, found.Detail, found.Digest = last.Verdict, last.Detail, last.Digest
	default:
		k.forget(key)
	}
	return found
}

// carryOver keeps the knowledge that an image is gone when its list gets other settings.
// Other verdicts may depend on the settings.
func (k *knownVerdicts) carryOver(from, to replica.ImageKey) {
	verdict := k.broken[from]
	if _, known := k.broken[to]; !known && verdict.Verdict == preflight.ManifestUnknown {
		verdict.Image = to
		k.broken[to] = verdict
	}
}

func (k *knownVerdicts) noteHeld(key replica.ImageKey, held bool) {
	if verdict, broken := k.broken[key]; broken && verdict.held != held {
		verdict.held = held
		k.broken[key] = verdict
		k.unsaved = true
	}
}

func (k *knownVerdicts) forget(key replica.ImageKey) {
	k.unsaved = k.unsaved || k.broken[key].held
	delete(k.broken, key)
}

func (k *knownVerdicts) keepOnly(keep func(replica.ImageKey) bool) {
	maps.DeleteFunc(k.broken, func(key replica.ImageKey, _ brokenVerdict) bool { return !keep(key) })
}

// takeUnsaved returns the document to save, or nil if nothing has changed.
func (k *knownVerdicts) takeUnsaved() []byte {
	if !k.unsaved {
		return nil
	}
	k.unsaved = false
	var held []brokenVerdict
	for _, verdict := range k.broken {
		if verdict.held {
			held = append(held, verdict)
		}
	}
	content, _ := json.Marshal(held) // Strings and times always encode.
	return content
}

func (r *Reconciler) saveVerdicts() {
	r.mu.Lock()
	content := r.verdicts.takeUnsaved()
	r.mu.Unlock()
	if content != nil && !r.config.Store.ReadOnly() {
		// The store reports a failure. It costs only this knowledge, and only after a restart during an outage.
		_ = r.config.Store.SaveDocument(verdictsKind, verdictsName, content)
	}
}
