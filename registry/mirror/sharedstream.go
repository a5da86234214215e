package mirror

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/larder/larder/internal/background"
	"github.com/larder/larder/registry/internal/fanout"
	"github.com/larder/larder/registry/oci"
)

// Together these bound the memory of shared streams to 128 MiB. Past that, each client has a stream of its own.
const (
	sharedWindow     = 8 << 20
	maxSharedStreams = 16
)

// sharedStreams has the blobs that are being streamed through. Its zero value is ready for use.
type sharedStreams struct {
	mu      sync.Mutex
	latest  map[askedBy[contentKey]]*sharedStream
	running int
}

// sharedStream is one download of a whole blob that the store cannot take, for the clients that ask together.
type sharedStream struct {
	key    askedBy[contentKey]
	size   int64
	fanout *fanout.Stream
	end    context.CancelFunc
	users  int // guarded by sharedStreams.mu

	// source has the stream that is shared. It and openErr may be used once opened is closed.
	source  *Blob
	opened  chan struct{}
	openErr error
	reading sync.Mutex // held while source is read
}

// Read is called by one client at a time.
func (s *sharedStream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.source.stream == nil {
		return 0, io.ErrClosedPipe
	}
	return s.source.stream.Read(p)
}

func (r Repo) streamKey(d oci.Digest) askedBy[contentKey] {
	return askedBy[contentKey]{r.key(d), r.who}
}

// size gives the size of a blob that is being streamed through.
// Its next client need not find out again that it does not fit.
func (ss *sharedStreams) size(key askedBy[contentKey]) (size int64, streaming bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s := ss.latest[key]; s != nil && s.fanout.Joinable() {
		return s.size, true
	}
	return 0, false
}

// join attaches b to a stream that has not gone past the blob's start, or to a new one.
// It returns nil if there are too many.
func (ss *sharedStreams) join(ctx context.Context, b *Blob) *sharedReader {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	key := b.repo.streamKey(b.digest)
	s := ss.latest[key]
	var reader *fanout.Reader
	if s != nil {
		reader = s.fanout.Join(ctx)
	}
	if reader == nil {
		if ss.running >= maxSharedStreams {
			return nil
		}
		s = ss.start(ctx, b, key)
		reader = s.fanout.Join(ctx)
	}

	s.users++
	r := &sharedReader{ctx: ctx, blob: b, shared: s, reader: reader}
	// The client may leave while it is the one that waits for the source.
	r.leave = sync.OnceFunc(func() { ss.leave(s, reader) })
	r.stopWatching = context.AfterFunc(ctx, r.leave)
	return r
}

// start opens the source in the background. The caller holds ss.mu.
func (ss *sharedStreams) start(ctx context.Context, b *Blob, key askedBy[contentKey]) *sharedStream {
	s := &sharedStream{key: key, size: b.Size, source: &Blob{repo: b.repo, digest: b.digest}, opened: make(chan struct{})}
	window := int64(sharedWindow)
	if b.Size != UnknownSize {
		window = min(window, b.Size+1)
	}
	s.fanout = fanout.New(s, window)
	if ss.latest == nil {
		ss.latest = map[askedBy[contentKey]]*sharedStream{}
	}
	ss.latest[key] = s
	ss.running++

	var used context.Context
	used, s.end = context.WithCancel(context.WithoutCancel(ctx))
	b.repo.mirror.owner.Go(ctx, func(ownersCtx context.Context) {
		defer context.AfterFunc(ownersCtx, s.end)()
		s.openErr = background.Catch(func() error { return s.source.connect(used, Span{End: ToEnd}, time.Time{}) })
		close(s.opened)
		if s.openErr != nil {
			ss.retire(s)
		}

		<-used.Done()
		s.reading.Lock()
		defer s.reading.Unlock()
		s.source.disconnect()
	})
	return s
}

// retire keeps further clients from a stream.
func (ss *sharedStreams) retire(s *sharedStream) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.unlist(s)
}

// unlist leaves a later stream of the same blob listed. The caller holds ss.mu.
func (ss *sharedStreams) unlist(s *sharedStream) {
	if ss.latest[s.key] == s {
		delete(ss.latest, s.key)
	}
}

func (ss *sharedStreams) leave(s *sharedStream, reader *fanout.Reader) {
	reader.Leave()
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.users--
	if s.users > 0 {
		return
	}
	s.end()
	ss.running--
	ss.unlist(s)
}

// sharedReader is one client's part in a shared stream. If it is left behind, it goes on with a stream of its own.
type sharedReader struct {
	ctx    context.Context
	blob   *Blob
	shared *sharedStream
	reader *fanout.Reader
	pos    int64
	own    io.ReadCloser

	leave        func()
	stopWatching func() bool
}

// awaitOpen returns once the source has answered.
func (r *sharedReader) awaitOpen() error {
	select {
	case <-r.shared.opened:
		return r.shared.openErr
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}

func (r *sharedReader) Read(p []byte) (n int, err error) {
	if r.own != nil {
		return r.own.Read(p)
	}
	n, err = r.reader.Read(p)
	r.pos += int64(n)
	if errors.Is(err, io.EOF) {
		r.blob.copies = r.shared.source.copies // They are to blame if the digest is wrong.
	}
	if !errors.Is(err, fanout.ErrLeftBehind) {
		return n, err
	}

	r.leave()
	r.shared, r.reader = nil, nil // They would keep the window in memory.
	r.blob.repo.mirror.log.Info("a slow client of a blob that is streamed through gets a download of its own",
		"repo", r.blob.repo.name, "digest", r.blob.digest, "at", r.pos)
	r.own = r.blob.openRest(r.ctx, r.pos)
	return r.own.Read(p)
}

func (r *sharedReader) Close() error {
	r.stopWatching()
	r.leave()
	if r.own != nil {
		return r.own.Close()
	}
	return nil
}
