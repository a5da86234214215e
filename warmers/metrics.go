package warmers

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder/larder/internal/observe"
	"github.com/larder/larder/warmers/internal/lists"
	"github.com/larder/larder/warmers/preflight"
)

// Limits on the images that get a series of their own. The counts cover the rest.
const (
	problemsPerList = 20
	problemsInAll   = 200
)

type gauges struct {
	state, images, problem, sourceError metric.Int64ObservableGauge
}

func (w *Warmer) observe() error {
	if w.Meter == nil {
		return nil
	}
	var errs []error
	gauge := func(name, help string) metric.Int64ObservableGauge {
		g, err := w.Meter.Int64ObservableGauge(name, metric.WithDescription(help))
		errs = append(errs, err)
		return g
	}
	var g gauges
	g.state = gauge("larder_warmlist_state", "1 for the state that a warm list is in, and 0 for the others.")
	g.images = gauge("larder_warmlist_images", "A warm list's images, by state and verdict.")
	g.problem = gauge("larder_warmlist_image_problem", "1 for a declared image that is not cached, or is broken upstream.")
	g.sourceError = gauge("larder_warmlist_source_error", "1 while a warm list's file cannot be used.")
	_, err := w.Meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		g.report(observer, w.declaredFirst())
		return nil
	}, g.state, g.images, g.problem, g.sourceError)
	return errors.Join(append(errs, err, w.observeTags())...)
}

func (w *Warmer) observeTags() error {
	set := observe.From(w.Meter, func() *Warmer { return w })
	set.Counter("larder_listed_tag_moves", "Times that a tag on a warm list was seen to move.",
		func(w *Warmer) int64 { return w.reconciler.TagMoves() })
	set.Gauge("larder_tag_moves_held", "Tags whose last move is being delayed by tag-delay.",
		func(w *Warmer) int64 { return int64(len(w.Moves.Held())) })
	return set.Err()
}

// declaredFirst orders the lists so that those which alerts rest on get the series for problems.
func (w *Warmer) declaredFirst() []Status {
	var declared, discovered []Status
	for _, status := range w.LastStatuses() {
		if w.lists.Get(lists.Key(status.Key)).Discovered {
			discovered = append(discovered, status)
		} else {
			declared = append(declared, status)
		}
	}
	return append(declared, discovered...)
}

func (g gauges) report(observer metric.Observer, statuses []Status) {
	room := problemsInAll
	for _, list := range statuses {
		for _, state := range []State{Warming, Ready, Failed} {
			observer.ObserveInt64(g.state, observe.OneIf(list.State == state), labels(list, "state", string(state)))
		}
		observer.ObserveInt64(g.sourceError, observe.OneIf(list.SourceError != ""), labels(list))
		for kind, count := range countImages(list) {
			observer.ObserveInt64(g.images, count,
				labels(list, "state", string(kind.state), "verdict", string(kind.verdict)))
		}

		problems := problemsOf(list)
		problems = problems[:min(len(problems), problemsPerList, room)]
		room -= len(problems)
		for _, image := range problems {
			observer.ObserveInt64(g.problem, 1,
				labels(list, "reference", image.Reference, "state", string(image.State), "verdict", string(image.Verdict)))
		}
	}
}

// labels names a list, beside the given pairs of names and values.
func labels(list Status, pairs ...string) metric.ObserveOption {
	pairs = append(pairs, "list", list.Name, "source", list.Source, "list_namespace", list.Namespace)
	var all []attribute.KeyValue
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, attribute.String(pair[0], pair[1]))
	}
	return metric.WithAttributes(all...)
}

type imageKind struct {
	state   State
	verdict preflight.Verdict
}

func countImages(list Status) map[imageKind]int64 {
	counts := map[imageKind]int64{}
	for _, image := range list.Images {
		counts[imageKind{image.State, image.Verdict}]++
	}
	return counts
}

// problemsOf lists the images that are broken upstream, and then the others that are not held.
func problemsOf(list Status) []ImageStatus {
	var broken, notHeld []ImageStatus
	for _, image := range list.Images {
		if image.Verdict.Broken() {
			broken = append(broken, image)
		} else if image.State == Failed {
			notHeld = append(notHeld, image)
		}
	}
	return append(broken, notHeld...)
}
