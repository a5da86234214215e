package access

import (
	"context"
	"encoding/json"
	"time"

	"github.com/larder/larder/registry/oci"
)

// verdict is the upstream's latest decision on a saved grant, in the form that replicas exchange.
type verdict struct {
	At      time.Time `json:"at"`
	Revoked bool      `json:"revoked,omitempty"`
}

func notesKey(repo oci.Repo) string { return "grants:" + repo.String() }

// tell shares a verdict with the other replicas. If that fails, each knows only what it has seen itself.
func (s *savedGrants) tell(ctx context.Context, repo oci.Repo, key string, v verdict) {
	note, _ := json.Marshal(v) // Times always encode.
	_ = s.config.Redis.Note(ctx, notesKey(repo), key, string(note), s.config.Grace)
}

// catchUp adopts the verdicts of other replicas that are newer than this one's.
func (s *savedGrants) catchUp(ctx context.Context, repo oci.Repo) {
	notes, _ := s.config.Redis.Notes(ctx, notesKey(repo))
	for key, note := range notes {
		var v verdict
		own, _ := s.records.Peek(key)
		switch {
		case json.Unmarshal([]byte(note), &v) != nil || time.Since(v.At) > s.config.Grace:
			_ = s.config.Redis.Note(ctx, notesKey(repo), key, "", 0)
		case v.At.After(own.Accepted):
			s.keep(key, grantRecord{Repo: repo, Accepted: v.At, Revoked: v.Revoked})
		case own.Revoked && !v.Revoked:
			s.tell(ctx, repo, key, verdict{At: own.Accepted, Revoked: true})
		}
	}
}
