package storage

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/larder/larder/registry/oci"
)

// Follower reads a fill at its own pace, through a descriptor of its own.
type Follower struct {
	*os.File
	fill *Fill
}

// Progress is how far a fill has come.
type Progress struct {
	// Readable bytes may be sent on. The last byte written is among them only
	// once the digest has matched, so corrupt content never looks complete.
	Readable  int64
	Committed bool
}

// Follow opens the growing file. It returns the fill's error if that has
// failed, and [fs.ErrNotExist] if the content has moved on into the store.
func (f *Fill) Follow() (*Follower, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.checkUnderWay(); err != nil {
		return nil, err
	}
	file, err := os.Open(f.path)
	if err != nil {
		return nil, oci.Errorf(oci.Overloaded, "following a download: %w", err)
	}
	f.addFollower()
	return &Follower{File: file, fill: f}, nil
}

// checkUnderWay gives the errors that Follow describes. The caller holds f.mu.
func (f *Fill) checkUnderWay() error {
	if f.err == nil && f.entry != nil {
		return fs.ErrNotExist
	}
	return f.err
}

// addFollower counts a reader of the fill. The caller holds f.mu.
func (f *Fill) addFollower() {
	f.users++
	f.followers.Add(1)
	f.store.following.Add(1)
}

// Followed reports whether anyone is reading the fill.
func (f *Fill) Followed() bool { return f.followers.Load() > 0 }

// AnyFollowed reports whether anyone is reading any fill that is under way.
func (s *Store) AnyFollowed() bool { return s.following.Load() > 0 }

// Size is the content's length, or [UnknownSize].
func (f *Fill) Size() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.size
}

// Await waits until more than off bytes are readable, or the fill has ended.
// With a negative off it returns at once.
func (f *Fill) Await(ctx context.Context, off int64) (Progress, error) {
	for {
		f.mu.Lock()
		p := Progress{Readable: f.written, Committed: f.entry != nil}
		err := f.err
		changed := f.changed
		if !p.Committed && (f.size == UnknownSize || f.written == f.size) {
			p.Readable = max(0, f.written-1)
		}
		f.mu.Unlock()
		if err != nil || p.Committed || p.Readable > off {
			return p, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return p, context.Cause(ctx)
		}
	}
}

// Close detaches the follower. The fill goes on.
func (r *Follower) Close() error {
	err := r.File.Close()
	if !errors.Is(err, os.ErrClosed) {
		r.fill.removeFollower()
	}
	return err
}

func (f *Fill) removeFollower() {
	f.mu.Lock()
	f.followers.Add(-1)
	if f.checkUnderWay() == nil {
		f.store.following.Add(-1)
	}
	f.mu.Unlock()
	f.leave()
}

// announceEnd tells the followers that the fill has been committed or has failed. The caller holds f.mu.
func (f *Fill) announceEnd() {
	f.store.following.Add(-int64(f.followers.Load()))
	f.announce()
}
