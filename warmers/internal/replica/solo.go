package replica

import (
	"context"
	"time"

	"github.com/larder/larder/internal/moves"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/storage/shared"
	"github.com/larder/larder/warmers/internal/lists"
)

// Solo returns the set of a server that runs alone.
func Solo(store *lists.Store) Set { return solo{store: store} }

type solo struct{ store *lists.Store }

func (s solo) Commit(_ context.Context, current, next lists.Record) (bool, error) {
	next.Alone = true
	return s.store.Replace(current, next)
}

func (solo) StateOf(_ lists.Key, own Summary) (lists.State, string) { return own.State, own.Detail }

func (solo) CatchUp(context.Context) error                               { return nil }
func (solo) LastLoss(context.Context) (time.Time, error)                 { return time.Time{}, nil }
func (solo) Start(Local)                                                 {}
func (solo) Close()                                                      {}
func (solo) Peers() []string                                             { return nil }
func (solo) Leaders() []string                                           { return nil }
func (solo) AskLeader(context.Context, string, Question) (Answer, error) { return Answer{}, nil }
func (solo) PinsOf(context.Context, lists.Key) []shared.ListPins         { return nil }
func (solo) Refresh(context.Context, lists.Key, string)                  {}
func (solo) RefreshTag(context.Context, TagRequest)                      {}
func (solo) TagHistories(context.Context, oci.Reference) []moves.Record  { return nil }
func (solo) ListingsOf(context.Context, lists.Key) []lists.Listing       { return nil }
func (solo) SpreadListings(context.Context, lists.Key)                   {}
func (solo) Purge(context.Context, oci.Reference) (int64, bool)          { return 0, false }
func (solo) Poll(context.Context)                                        {}
func (solo) Version() string                                             { return "" }
