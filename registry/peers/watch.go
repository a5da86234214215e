package peers

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/internal/pause"
	"github.com/larder/larder/registry/peers/internal/calls"
)

var errStalled = errors.New("it has stopped sending")

// waitRule is asked, each time a source has been silent for another calls.Timeout, whether to go on waiting.
type waitRule func(ctx context.Context, waited time.Duration) bool

// watched is a body that fails when its source stalls. Only time spent waiting for the source counts.
type watched struct {
	body         io.ReadCloser
	cancel       context.CancelCauseFunc
	waitingSince atomic.Pointer[time.Time] // nil between reads
}

func watch(
	ctx context.Context, keepWaiting waitRule, open func(context.Context) (io.ReadCloser, error),
) (io.ReadCloser, error) {
	w := new(watched)
	ctx, w.cancel = context.WithCancelCause(ctx)
	w.waitingSince.Store(new(time.Now()))
	background.Go(func() {
		for pause.For(ctx, calls.Timeout) {
			if w.stalled(ctx, keepWaiting) {
				w.cancel(errStalled)
			}
		}
	})

	var err error
	w.body, err = open(ctx)
	if err != nil {
		w.cancel(err)
		return nil, context.Cause(ctx)
	}
	w.waitingSince.Store(nil)
	return w, nil
}

func (w *watched) stalled(ctx context.Context, keepWaiting waitRule) bool {
	since := w.waitingSince.Load()
	if since == nil || time.Since(*since) < calls.Timeout || keepWaiting(ctx, time.Since(*since)) {
		return false
	}
	return w.waitingSince.Load() == since // Bytes may have come while the rule was asked.
}

func (w *watched) Read(p []byte) (int, error) {
	w.waitingSince.Store(new(time.Now()))
	defer w.waitingSince.Store(nil)
	return w.body.Read(p)
}

func (w *watched) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}

// counted is a body whose bytes are added to a metric.
type counted struct {
	io.ReadCloser
	add func(n int64)
}

func (f *Fleet) countBytes(ctx context.Context, source string, body io.ReadCloser) io.ReadCloser {
	label := sourceLabel(source)
	return counted{ReadCloser: body, add: func(n int64) { f.metrics.copied.Add(ctx, n, label) }}
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.add(int64(n))
	return n, err
}
