package peers

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/peers/internal/calls"
)

var errStalled = errors.New("it has stopped sending")

// patience is asked, each time a source has been silent for another calls.Timeout, whether to wait on.
type patience func(ctx context.Context, waited time.Duration) bool

// watched is a body that fails when its source stalls. Only time spent waiting for the source counts.
type watched struct {
	io.ReadCloser
	ctx     context.Context
	cancel  context.CancelCauseFunc
	waiting atomic.Pointer[time.Time]
	copied  metric.Int64Counter
	label   metric.AddOption
}

func (f *Fleet) watch(ctx context.Context, source string, keepWaiting patience, open func(context.Context) (io.ReadCloser, error)) (io.ReadCloser, error) {
	w := &watched{copied: f.metrics.copied, label: sourceLabel(source)}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.waiting.Store(new(time.Now()))
	background.Go(func() {
		for pause.For(w.ctx, calls.Timeout) {
			if since := w.waiting.Load(); since != nil && time.Since(*since) >= calls.Timeout && !keepWaiting(w.ctx, time.Since(*since)) && w.waiting.Load() == since {
				w.cancel(errStalled)
			}
		}
	})
	var err error
	if w.ReadCloser, err = open(w.ctx); err != nil {
		w.cancel(err)
		return nil, context.Cause(w.ctx)
	}
	w.waiting.Store(nil)
	return w, nil
}

func (w *watched) Read(p []byte) (int, error) {
	w.waiting.Store(new(time.Now()))
	n, err := w.ReadCloser.Read(p)
	w.waiting.Store(nil)
	w.copied.Add(w.ctx, int64(n), w.label)
	return n, err
}

func (w *watched) Close() error {
	defer w.cancel(nil)
	return w.ReadCloser.Close()
}
