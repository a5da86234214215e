package fanout

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/virtualtime"
)

// readAtPace reads everything, and pauses after each read for as long as the given bytes a second take.
func readAtPace(r *Reader, rate int64) ([]byte, error) {
	defer r.Leave()
	var all bytes.Buffer
	for {
		n, err := io.CopyN(&all, r, 100_000)
		if err != nil {
			return all.Bytes(), err
		}
		time.Sleep(time.Duration(n * int64(time.Second) / rate))
	}
}

func TestSlowestReaderSetsThePaceUnlessItIsFarTooSlow(t *testing.T) {
	const fast, slow, crawling = 200 * step, 2 * step, step / 4
	content := make([]byte, 24*step+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)

	for name, c := range map[string]struct {
		rates      []int64
		leftBehind int // the last so many
	}{
		"equal":             {rates: []int64{slow, slow, slow}},
		"both fast":         {rates: []int64{fast, fast / 5}},
		"most are slow":     {rates: []int64{fast, slow, slow}},
		"one of three slow": {rates: []int64{fast, fast, slow}, leftBehind: 1},
		"most crawl":        {rates: []int64{fast, crawling, crawling}, leftBehind: 2},
	} {
		t.Run(name, func(t *testing.T) {
			virtualtime.Test(t, func(t *testing.T) {
				stream := New(bytes.NewReader(content), 3*step+7)
				var readers sync.WaitGroup
				for i, rate := range c.rates {
					reader := stream.Join(t.Context())
					readers.Go(func() {
						got, err := readAtPace(reader, rate)
						require.True(t, bytes.HasPrefix(content, got))
						if i < len(c.rates)-c.leftBehind {
							require.ErrorIs(t, err, io.EOF)
							require.Len(t, got, len(content))
						} else {
							require.ErrorIs(t, err, ErrLeftBehind)
						}
					})
				}
				readers.Wait()
				require.Nil(t, stream.Join(t.Context()))
			})
		})
	}
}

func TestReaderStopsWaitingWhenItsContextEnds(t *testing.T) {
	virtualtime.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), gatherFor/2)
		defer cancel()
		_, err := io.ReadAll(New(bytes.NewReader(make([]byte, 2*step)), step).Join(ctx))
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
