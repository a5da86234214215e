package mirror

import (
	"sync"

	"github.com/larder/larder/registry/oci"
	"github.com/larder/larder/registry/upstream"
	"github.com/larder/larder/storage"
)

// transfers knows the transfer behind each fill, so that a repository that joins
// one can offer its own upstream as a source. Its zero value is ready for use.
type transfers struct {
	mu      sync.Mutex
	running map[*storage.Fill]*transfer
}

// start creates the transfer's fill. Whoever finds that fill finds the transfer too.
func (ts *transfers) start(t *transfer) (err error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.fill, err = t.mirror.store.Create(t.digest, t.size, t.holding)
	if err != nil {
		return err
	}
	if ts.running == nil {
		ts.running = map[*storage.Fill]*transfer{}
	}
	ts.running[t.fill] = t
	return nil
}

func (ts *transfers) end(t *transfer) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.running, t.fill)
}

// join notes that a repository relies on a fill, and reports whether the fill's download can
// go on from that repository. It cannot from a private one: the bytes would go to everyone
// who follows the fill, and any upstream can start one under any digest.
func (ts *transfers) join(fill *storage.Fill, r Repo) (isSource bool) {
	ts.mu.Lock()
	t := ts.running[fill]
	ts.mu.Unlock()
	switch {
	case t == nil:
		return false
	case t.name == r.name && t.private == r.private:
		return true
	case r.private:
		return false
	}
	t.others.add(r)
	return true
}

// otherSources are the repositories that have joined a transfer.
type otherSources struct {
	mu       sync.Mutex
	waiting  map[oci.Repo]Repo  // until there is a download
	download *upstream.Download // nil while the bytes come from a copy
}

func (o *otherSources) add(r Repo) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.download != nil {
		o.download.AddSource(r.origin, r.name)
		return
	}
	if o.waiting == nil {
		o.waiting = map[oci.Repo]Repo{}
	}
	o.waiting[r.name] = r
}

// offerTo gives a download the repositories that have joined, now and later.
func (o *otherSources) offerTo(download *upstream.Download) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.download = download
	for _, r := range o.waiting {
		download.AddSource(r.origin, r.name)
	}
}
