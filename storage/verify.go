package storage

import (
	"io"
	"sync"

	"github.com/larder/larder/registry/oci"
)

var hashBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

const writebackStep = 2 << 20

type hashResult struct {
	digest oci.Digest
	err    error
}

// hash follows the unbroken run through the file, so that hashing overlaps the
// download and checks what was really written.
func (f *Fill) hash() {
	defer close(f.hashed)
	digester := f.digest.Algorithm().Digester()
	var done, flushed int64
	for {
		f.mu.Lock()
		written := f.written
		sealed := f.sealed
		failed := f.err != nil
		changed := f.changed
		f.mu.Unlock()

		switch {
		case failed:
			return
		case done < written:
			if err := f.copyPart(digester.Hash(), done, written); err != nil {
				f.hashed <- hashResult{err: err}
				return
			}
			done = written
			if done-flushed >= writebackStep {
				startWriteback(f.file, flushed, done/extentSize*extentSize-flushed)
				flushed = done / extentSize * extentSize
			}
		case sealed:
			f.hashed <- hashResult{digest: digester.Digest()}
			return
		default:
			<-changed
		}
	}
}

// copyPart borrows its buffer only while it works, since hundreds of fills may be waiting their turn.
func (f *Fill) copyPart(to io.Writer, start, end int64) error {
	buffer := hashBuffers.Get().(*[128 << 10]byte)
	defer hashBuffers.Put(buffer)
	_, err := io.CopyBuffer(to, io.NewSectionReader(f.file, start, end-start), buffer[:])
	return err
}

func (f *Fill) verify() error {
	f.mu.Lock()
	f.sealed = true
	size, written := f.size, f.written
	f.announce()
	f.mu.Unlock()

	got := <-f.hashed
	switch {
	case got.err != nil:
		return f.store.diskFault(got.err)
	case size != UnknownSize && written != size:
		return oci.Errorf(oci.Corrupt, "%s has %d bytes of its stated %d", f.digest, written, size)
	case got.digest != f.digest:
		return oci.Errorf(oci.Corrupt, "the bytes sent for %s hash to %s", f.digest, got.digest)
	}
	return nil
}
