package storage

import (
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func mustRead(t *testing.T, v *View, start, end int64) []byte {
	got, err := io.ReadAll(v.Section(start, end))
	require.NoError(t, err)
	return got
}

func requireClosed(t *testing.T, file *os.File) {
	_, err := file.Stat()
	require.ErrorIs(t, err, os.ErrClosed)
}

func TestViewsShareOneDescriptorUntilTheLastIsClosed(t *testing.T) {
	s := mustOpen(t, t.TempDir(), minSize)
	defer mustClose(t, s)
	d := put(t, s, 1, 100)
	_, body := content(1, 100)

	first, err := s.View(d)
	require.NoError(t, err)
	second, err := s.View(d)
	require.NoError(t, err)
	require.Same(t, first.file, second.file)

	first.Close()
	first.Close()
	s.evict(room{bytes: minSize}, expiringPinsToo, true)
	require.True(t, stored(s, d))
	require.Equal(t, body[1:50], mustRead(t, second, 1, 50))

	second.Close()
	requireClosed(t, second.file)
	s.evict(room{bytes: minSize}, expiringPinsToo, true)
	require.False(t, stored(s, d))
}

func TestOpenViewDoesNotHideALostFile(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"deleted":   os.Remove,
		"cut short": func(path string) error { return os.Truncate(path, 99) },
	} {
		t.Run(name, func(t *testing.T) {
			s := mustOpen(t, t.TempDir(), minSize)
			defer mustClose(t, s)
			d := put(t, s, 1, 100)
			old, err := s.View(d)
			require.NoError(t, err)
			defer old.Close()

			require.NoError(t, damage(s.folder.blob(d)))
			_, err = s.View(d)
			require.ErrorIs(t, err, fs.ErrNotExist)

			put(t, s, 1, 100)
			fresh, err := s.View(d)
			require.NoError(t, err)
			defer fresh.Close()
			require.NotSame(t, old.file, fresh.file)
			require.Len(t, mustRead(t, fresh, 0, fresh.Size), 100)
		})
	}
}

func TestViewOfAFillOutlivesIt(t *testing.T) {
	for name, end := range map[string]func(*Fill){
		"committed": func(f *Fill) { require.NoError(t, f.Commit()) },
		"aborted":   func(f *Fill) { f.Abort(io.ErrClosedPipe) },
	} {
		t.Run(name, func(t *testing.T) {
			s := mustOpen(t, t.TempDir(), minSize)
			defer mustClose(t, s)
			d, body := content(1, 100)
			f, err := s.Create(d, 100, byApp)
			require.NoError(t, err)
			view, err := f.View()
			require.NoError(t, err)
			require.True(t, f.Followed())
			_, err = f.WriteAt(body, 0)
			require.NoError(t, err)

			end(f)
			_, err = f.View()
			require.Error(t, err)
			require.Equal(t, body, mustRead(t, view, 0, 100))

			view.Close()
			requireClosed(t, view.file)
			require.Zero(t, s.Usage().Reserved)
		})
	}
}
