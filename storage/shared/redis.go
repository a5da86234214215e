// Package shared is what replicas have in common: Redis, which coordinates them
// and is never the only copy of anything, and the object store.
package shared

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/larder/larder/registry/oci"
)

const (
	// pullTimeout is the most that Redis can delay a pull, and editTimeout a change to a list.
	pullTimeout = 400 * time.Millisecond
	editTimeout = 3 * time.Second
)

// Redis is slow after a call has timed out: the calls that pulls make then fail at once.
// It is down after any other failure, or a longer silence: every call then fails at once.
// Both states end when [Redis.Beat] succeeds. Its errors are of kind [oci.Overloaded].
type Redis struct {
	client   redis.UniversalClient
	prefix   string
	log      *slog.Logger
	commands atomic.Int64

	slow       atomic.Bool
	failure    atomic.Pointer[string] // nil while it is up
	lastAnswer atomic.Pointer[time.Time]
}

var errRedisDown = oci.Errorf(oci.Overloaded, "Redis cannot be used")

// The library would log every failed dial.
var quietLibrary = sync.OnceFunc(logging.Disable)

// NewRedis checks the configuration. It does not wait for Redis.
func NewRedis(c RedisConfig, log *slog.Logger) (*Redis, error) {
	quietLibrary()
	options, err := c.clientOptions(log)
	if err != nil {
		return nil, err
	}
	client := newRedisClient(options, c.verifiesNodeHost())
	// The braces put all keys in one slot of a cluster, so that a script may touch several.
	return &Redis{client: client, prefix: "{" + c.Prefix + "}:1:", log: log}, nil
}

// Close ends the connections.
func (r *Redis) Close() error { return r.client.Close() }

// Up reports whether calls are being made. It is false for a nil Redis.
func (r *Redis) Up() bool { return r != nil && r.failure.Load() == nil }

// Health is "ok", or the last failure.
func (r *Redis) Health() string { return *cmp.Or(r.failure.Load(), new("ok")) }

// Commands counts the round trips so far.
func (r *Redis) Commands() int64 { return r.commands.Load() }

func (r *Redis) do(ctx context.Context, timeout time.Duration, command func(context.Context) error) error {
	if !r.Up() || r.slow.Load() && timeout == pullTimeout {
		return errRedisDown
	}
	return r.try(ctx, timeout, command)
}

func (r *Redis) try(ctx context.Context, timeout time.Duration, command func(context.Context) error) error {
	deadline := time.Now().Add(timeout)
	// A caller that leaves must not make Redis look sick.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	r.commands.Add(1)
	err := command(ctx)
	if err == nil || errors.Is(err, redis.Nil) {
		r.lastAnswer.Store(new(time.Now()))
		return nil
	}

	// A short stall, which may be this process's own, is no reason to refuse edits.
	timedOut := !time.Now().Before(deadline)
	if timedOut && r.answeredWithin(editTimeout) {
		r.markSlow(err)
	} else {
		r.markDown(err)
	}
	return fmt.Errorf("%w: %s", errRedisDown, err.Error())
}

func (r *Redis) answeredWithin(span time.Duration) bool {
	last := r.lastAnswer.Load()
	return last != nil && time.Since(*last) < span
}

func (r *Redis) markSlow(cause error) {
	wasSlow := r.slow.Swap(true)
	if !wasSlow {
		r.log.Warn("Redis is slow; pulls go on without it until the next heartbeat", "cause", cause)
	}
}

func (r *Redis) markDown(cause error) {
	before := r.failure.Swap(new(cause.Error()))
	if before == nil {
		r.log.Error("Redis cannot be used; this replica goes on by itself, and lists cannot be changed", "cause", cause)
	}
}

func (r *Redis) markHealthy() {
	r.slow.Store(false)
	before := r.failure.Swap(nil)
	if before != nil {
		r.log.Info("Redis is back")
	}
}
