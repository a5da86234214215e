package sendfile_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/larder/larder/internal/sendfile"
)

// size is more than a socket's buffers hold.
const size = 24 << 20

func randomFile(t *testing.T) (*os.File, []byte) {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	path := filepath.Join(t.TempDir(), "content")
	require.NoError(t, os.WriteFile(path, content, 0o644))
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file, content
}

func connect(t *testing.T) (sender *net.TCPConn, receiver net.Conn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	receiver, err = new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	sender, err = listener.AcceptTCP()
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	t.Cleanup(func() {
		_ = sender.Close()
		_ = receiver.Close()
	})
	return sender, receiver
}

func rangeOf(t *testing.T, file *os.File, start, length int64) sendfile.Range {
	r, ok := sendfile.Wrap(io.LimitReader(io.NewSectionReader(file, start, 2*size), length)).(sendfile.Range)
	require.True(t, ok)
	return r
}

func TestManySocketsGetTheirOwnRangesOfOneDescriptor(t *testing.T) {
	file, content := randomFile(t)
	var all sync.WaitGroup
	for _, span := range [][2]int64{{0, size}, {1, size - 1}, {12345, 12346}, {size / 2, size}, {7, 7}} {
		sender, receiver := connect(t)
		r := rangeOf(t, file, span[0], span[1]-span[0])
		all.Go(func() {
			sent, err := sender.ReadFrom(r)
			assert.NoError(t, err)
			assert.Equal(t, span[1]-span[0], sent)
			assert.NoError(t, sender.Close())
		})
		all.Go(func() {
			got, err := io.ReadAll(receiver)
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(content[span[0]:span[1]], got), span)
		})
	}
	all.Wait()
}

// writerProbe notes what it is asked to write to.
type writerProbe struct {
	io.Reader
	given io.Writer
}

func (p *writerProbe) WriteTo(w io.Writer) (int64, error) {
	p.given = w
	return 0, nil
}

func TestConnectionsReadFromShowsTheSocketToItsSource(t *testing.T) {
	sender, _ := connect(t)
	probe := &writerProbe{}
	_, err := sender.ReadFrom(probe)
	require.NoError(t, err)
	require.Implements(t, (*syscall.Conn)(nil), probe.given, "without it, every hit would be copied")
}

// noWrites is a socket that only sendfile can reach.
type noWrites struct{ syscall.Conn }

func (noWrites) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestSocketGetsNoCopyAndAShortFileIsAnError(t *testing.T) {
	file, _ := randomFile(t)
	sender, _ := connect(t)
	sent, err := rangeOf(t, file, size-10, 20).WriteTo(noWrites{sender})
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.EqualValues(t, 10, sent)
}

func TestReceiverThatLeavesIsAnError(t *testing.T) {
	file, _ := randomFile(t)
	sender, receiver := connect(t)
	require.NoError(t, receiver.Close())
	_, err := rangeOf(t, file, 0, size).WriteTo(sender)
	require.ErrorContains(t, err, "sendfile")
}

func TestRangeBeginsAtTheSourcesPositionAndMovesIt(t *testing.T) {
	file, content := randomFile(t)
	section := io.NewSectionReader(file, 100, 50)
	for _, want := range [][]byte{content[100:130], content[130:150]} {
		var got bytes.Buffer
		_, err := io.Copy(&got, sendfile.Wrap(io.LimitReader(section, 30)))
		require.NoError(t, err)
		require.Equal(t, want, got.Bytes())
	}
}

func TestOtherSourcesAreLeftAlone(t *testing.T) {
	text := strings.NewReader("text")
	for _, source := range []io.Reader{text, io.LimitReader(text, 1), io.LimitReader(io.NewSectionReader(text, 0, 4), 1)} {
		require.Same(t, source, sendfile.Wrap(source))
	}
}
