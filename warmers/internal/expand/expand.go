// Package expand keeps the tags of the lists' patterns up to date, and the same on all replicas.
//
// Any replica may list a repository's tags. It passes the listing on, and the latest one counts everywhere.
package expand

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/warmers/imagelist"
	"github.com/larder/larder/warmers/internal/checks"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/internal/replica"
	"github.com/larder/larder/warmers/preflight"
)

const (
	// retryAfter is for a pattern whose tags could not be listed.
	retryAfter = 30 * time.Second
	// retryRefusedAfter is for one whose repository is unknown or denied, which seldom changes soon.
	retryRefusedAfter = 5 * time.Minute
	// replicaStagger has each replica wait longer than the one before it, whose listing then spares it asking.
	replicaStagger = 2 * time.Second
)

// Config holds the dependencies of an [Expander].
type Config struct {
	Lists    *lists.Store
	Checks   checks.Service
	Replicas replica.Set
	// Keyring reads a list's credentials. With an error, it still gives those that it could read.
	Keyring func(context.Context, lists.Record) (upstream.Keyring, error)
	Log     *slog.Logger
}

// Expander works on the patterns of all lists.
type Expander struct {
	config  Config
	queue   workqueue.TypedDelayingInterface[lists.Key]
	ctx     context.Context
	stop    context.CancelFunc
	workers background.Group
}

// New returns an expander that does nothing until Start.
func New(config Config) *Expander {
	e := &Expander{config: config, queue: workqueue.NewTypedDelayingQueue[lists.Key]()}
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e
}

// Start lists the tags of the stored lists again, and then keeps them up to date.
func (e *Expander) Start() {
	for _, list := range e.config.Lists.Lists() {
		e.Apply(list)
	}
	e.workers.GoRestarting(e.ctx, e.dispatch)
}

// Close ends every attempt.
func (e *Expander) Close() {
	e.stop()
	e.queue.ShutDown()
	e.workers.Wait()
}

// Apply takes in a new record of a list.
func (e *Expander) Apply(list lists.Record) {
	if len(list.Matches) == 0 {
		return
	}
	soonest := slices.MinFunc(list.Matches, func(a, b lists.Match) int { return e.due(list, a).Compare(e.due(list, b)) })
	e.queue.AddAfter(list.Key, max(0, time.Until(e.due(list, soonest))))
}

// due is the time of a pattern's next attempt.
func (e *Expander) due(list lists.Record, m lists.Match) time.Time {
	interval := list.Interval()
	switch {
	case m.IsPending():
		return time.Time{}
	case m.Failure != nil && m.Failure.Verdict.Broken():
		return m.Tried.Add(min(interval, retryRefusedAfter))
	case m.Failure != nil:
		return m.Tried.Add(min(interval, retryAfter))
	}
	turn := time.Duration(len(e.config.Replicas.Leaders()))
	return m.Listed.Add(interval + turn*min(replicaStagger, interval/4))
}

// Refresh has the tags of all of a list's patterns listed again. The list is warming until then.
func (e *Expander) Refresh(list lists.Key) {
	e.change(list, func(m *lists.Match) { m.Requested++ })
}

// RefreshMatching does so for each pattern that fits a tag or, if that is empty, that is for its repository.
func (e *Expander) RefreshMatching(tag oci.Reference) {
	repository := tag.Repo.String()
	fits := func(m lists.Match) bool {
		if m.Pattern.Repository != repository {
			return false
		}
		selector, err := m.Pattern.Compile()
		return err == nil && (tag.Tag == "" || selector.Matches(tag.Tag))
	}
	for _, list := range e.config.Lists.Lists() {
		if slices.ContainsFunc(list.Matches, fits) {
			e.change(list.Key, func(m *lists.Match) {
				if fits(*m) {
					m.Requested++
				}
			})
		}
	}
}

// Listings implements [replica.Patterns].
func (e *Expander) Listings(list lists.Key) []lists.Listing {
	return e.config.Lists.Get(list).Listings()
}

// Adopt implements [replica.Patterns].
func (e *Expander) Adopt(list lists.Key, theirs []lists.Listing) {
	e.change(list, func(m *lists.Match) { adoptLatest(m, theirs) })
}

func adoptLatest(m *lists.Match, listings []lists.Listing) {
	for _, listing := range listings {
		if listing.Pattern == m.Pattern && listing.Listed.After(m.Listed) {
			m.Listing = listing
		}
	}
	if m.Listed.After(m.Tried) {
		m.Failure = nil
	}
}

func (e *Expander) change(list lists.Key, change func(*lists.Match)) {
	if err := e.config.Lists.ChangeMatches(list, change); err != nil {
		e.config.Log.Warn("the tags of a list's patterns could not be saved", "list", list.Name, "cause", err)
	}
}

// dispatch gives each list a goroutine of its own, so that a hung upstream holds up no other's.
func (e *Expander) dispatch() {
	for {
		list, closed := e.queue.Get()
		if closed {
			return
		}
		e.workers.Go(func() {
			defer e.queue.Done(list)
			e.attempt(e.config.Lists.Get(list))
			e.Apply(e.config.Lists.Get(list))
		})
	}
}

// attempt lists the tags of the patterns that are due, and passes them on. Where that fails, another replica's count.
func (e *Expander) attempt(list lists.Record) {
	began := time.Now()
	var due []imagelist.Pattern
	requests := map[imagelist.TagPattern]int64{}
	for i, m := range list.Matches {
		if !e.due(list, m).After(began) {
			due = append(due, list.Patterns[i])
			requests[m.Pattern] = m.Requested
		}
	}
	if len(due) == 0 {
		return
	}

	keyring, _ := e.config.Keyring(e.ctx, list) // Without it, a private repository is denied.
	expansions := preflight.ExpandAll(e.ctx, e.config.Checks.NewDryChecker(preflight.Options{}, keyring), due)
	if e.ctx.Err() != nil {
		return
	}
	var listings []lists.Listing
	failures := map[imagelist.TagPattern]*preflight.Failure{}
	for i, found := range expansions {
		pattern := due[i].TagPattern
		if found.Listed {
			listings = append(listings, newListing(list, pattern, found, began))
		} else {
			failures[pattern] = found.Failure
		}
	}
	if len(failures) > 0 {
		listings = append(listings, e.config.Replicas.ListingsOf(e.ctx, list.Key)...)
	}

	e.change(list.Key, func(m *lists.Match) {
		if requested, tried := requests[m.Pattern]; tried {
			e.logNewFailure(list, *m, failures[m.Pattern])
			m.Answered, m.Tried, m.Failure = requested, began, failures[m.Pattern]
		}
		adoptLatest(m, listings)
	})
	e.config.Replicas.SpreadListings(e.ctx, list.Key)
}

// newListing is dated after the list's last one for that pattern, even if another replica's clock is ahead.
func newListing(list lists.Record, pattern imagelist.TagPattern, found preflight.Expansion, at time.Time) lists.Listing {
	listing := lists.Listing{Pattern: pattern, Tags: found.Tags, Matching: found.Matching, Listed: at.UTC()}
	for _, m := range list.Matches {
		if m.Pattern == pattern && !listing.Listed.After(m.Listed) {
			listing.Listed = m.Listed.Add(time.Nanosecond)
		}
	}
	return listing
}

func (e *Expander) logNewFailure(list lists.Record, before lists.Match, failure *preflight.Failure) {
	if failure != nil && before.Failure == nil && !errors.Is(failure, upstream.ErrOffline) {
		e.config.Log.Warn("the tags of a pattern could not be listed",
			"list", list.Name, "pattern", before.Pattern, "verdict", failure.Verdict, "cause", failure.Detail)
	}
}
