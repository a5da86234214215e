// Package observe registers metrics whose value is read at each scrape.
package observe

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"
)

// Set registers metrics that take their values from one source.
type Set[T any] struct {
	meter  metric.Meter
	source func() T
	errs   []error
}

// From returns a set that calls source for each value.
func From[T any](meter metric.Meter, source func() T) *Set[T] {
	return &Set[T]{meter: meter, source: source}
}

// Gauge registers a value that can rise and fall.
func (s *Set[T]) Gauge(name, help string, value func(T) int64) {
	_, err := s.meter.Int64ObservableGauge(name, metric.WithDescription(help), s.callback(value))
	s.errs = append(s.errs, err)
}

// Counter registers a value that only rises.
func (s *Set[T]) Counter(name, help string, value func(T) int64) {
	_, err := s.meter.Int64ObservableCounter(name, metric.WithDescription(help), s.callback(value))
	s.errs = append(s.errs, err)
}

// Err returns the failures of all registrations so far.
func (s *Set[T]) Err() error { return errors.Join(s.errs...) }

func (s *Set[T]) callback(value func(T) int64) metric.Int64ObservableOption {
	return metric.WithInt64Callback(func(_ context.Context, observer metric.Int64Observer) error {
		observer.Observe(value(s.source()))
		return nil
	})
}

// OneIf gives a condition as the value of a gauge.
func OneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
