package shared

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// Pulse is what a heartbeat learns.
type Pulse struct {
	Members []string
	// Epoch changes when Redis has lost its data.
	Epoch string
	// Versions has, for each table, a value that changes with it.
	Versions map[string]string
}

// Time is Redis's own, so that the replicas' clocks do not matter.
var beatScript = redis.NewScript(`
local t = redis.call("TIME")
local now = t[1] * 1000 + math.floor(t[2] / 1000)
redis.call("ZADD", KEYS[1], now + ARGV[2], ARGV[1])
redis.call("ZREMRANGEBYSCORE", KEYS[1], "-inf", now)
redis.call("HSETNX", KEYS[2], "", ARGV[3])
return {redis.call("ZRANGE", KEYS[1], 0, -1), redis.call("HGETALL", KEYS[2])}`)

// Beat keeps member alive for life. A life of 0 leaves.
func (r *Redis) Beat(ctx context.Context, member string, life time.Duration) (Pulse, error) {
	pulse := Pulse{Versions: map[string]string{}}
	err := r.try(ctx, time.Second, func(ctx context.Context) error {
		keys := []string{r.prefix + "members", r.prefix + "versions"}
		parts, err := beatScript.Run(ctx, r.client, keys, member, life.Milliseconds(), rand.Text()).Slice()
		if err != nil {
			return err
		}
		pulse.Members, _ = redis.NewCmdResult(parts[0], nil).StringSlice()
		pairs, err := redis.NewCmdResult(parts[1], nil).StringSlice()
		for pair := range slices.Chunk(pairs, 2) {
			pulse.Versions[pair[0]] = pair[1]
		}
		return err
	})
	pulse.Epoch = pulse.Versions[""]
	if err != nil {
		return pulse, err
	}
	r.markHealthy()
	return pulse, nil
}

// Lease is a key that one holder has for a time.
type Lease struct {
	Holder string
	Left   time.Duration
}

var claimScript = redis.NewScript(`
local holder = redis.call("GET", KEYS[1])
if not holder or holder == ARGV[1] or holder == ARGV[3] then
  redis.call("SET", KEYS[1], ARGV[1], "PX", ARGV[2])
  holder = ARGV[1]
end
return {holder, tostring(redis.call("PTTL", KEYS[1]))}`)

// Claim takes or renews a lease, unless a holder other than replaces has it.
// It returns the lease as it then is.
func (r *Redis) Claim(ctx context.Context, key, holder, replaces string, life time.Duration) (lease Lease, err error) {
	err = r.do(ctx, pullTimeout, func(ctx context.Context) error {
		keys := []string{r.prefix + key}
		parts, err := claimScript.Run(ctx, r.client, keys, holder, max(1, life.Milliseconds()), replaces).StringSlice()
		if err == nil {
			lease.Holder = parts[0]
			lease.Left, err = time.ParseDuration(parts[1] + "ms")
		}
		return err
	})
	return lease, err
}

// Holder says who has a lease, which is "" for nobody.
func (r *Redis) Holder(ctx context.Context, key string) (holder string, err error) {
	err = r.do(ctx, pullTimeout, func(ctx context.Context) (err error) {
		holder, err = r.client.Get(ctx, r.prefix+key).Result()
		return err
	})
	return holder, err
}

// Seize takes a lease from whoever has it.
func (r *Redis) Seize(ctx context.Context, key, holder string, life time.Duration) error {
	return r.do(ctx, pullTimeout, func(ctx context.Context) error {
		return r.client.Set(ctx, r.prefix+key, holder, life).Err()
	})
}

var releaseScript = redis.NewScript(`
if ARGV[1] == "" or redis.call("GET", KEYS[1]) == ARGV[1] then
  redis.call("DEL", KEYS[1])
end
return 1`)

// Release ends a lease if holder has it, or if holder is "". Should that fail, the lease expires.
func (r *Redis) Release(ctx context.Context, key, holder string) {
	_ = r.do(ctx, pullTimeout, func(ctx context.Context) error {
		return releaseScript.Run(ctx, r.client, []string{r.prefix + key}, holder).Err()
	})
}
