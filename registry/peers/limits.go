package peers

import (
	"context"
	"time"

	"github.com/larder/larder/storage/shared"
)

// limitsTable has a row for each rate-limited scope and login, stamped with the limit's end.
const limitsTable = "limits"

// Stamp formats a time so that the strings sort as the times do.
func Stamp(t time.Time) string { return t.UTC().Format(stampLayout) }

const stampLayout = "2006-01-02T15:04:05.000000000Z"

// limitRow leaves the password out, so that Redis has nothing to guess it by.
func limitRow(scope, user string) string { return scope + " " + user }

// Limit implements [upstream.Limits].
func (f *Fleet) Limit(scope, user string, until time.Time) {
	f.owner.Go(context.Background(), func(ctx context.Context) {
		// If this fails, the others will be told by the upstream.
		_, _ = f.Redis.Table(limitsTable).Offer(ctx, limitRow(scope, user), shared.AnyStamp, Stamp(until), nil)
	})
}

// LimitedUntil implements [upstream.Limits].
func (f *Fleet) LimitedUntil(scope, user string) time.Time {
	until, _ := f.limits.Get(limitRow(scope, user))
	return until
}

func (f *Fleet) readLimits(ctx context.Context) {
	table := f.Redis.Table(limitsTable)
	stamps, _ := table.Stamps(ctx) // As in Limit.
	for row, stamp := range stamps {
		until, _ := time.Parse(stampLayout, stamp)
		if time.Now().Before(until) {
			f.limits.Add(row, until)
		} else {
			table.Drop(ctx, row, stamp)
		}
	}
}
