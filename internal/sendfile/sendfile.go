// Package sendfile sends a range of a file to a socket without copying it.
//
// Package net does that too, but from the file's own position, so each response would need a descriptor of its own.
package sendfile

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxCall is the most that one system call is asked to send.
const maxCall = 1 << 30

// Range is the part of a file that is still to be sent.
type Range struct {
	*io.SectionReader
}

// Wrap returns a [Range] in place of the source that [io.CopyN] makes of an [io.SectionReader]
// over an [os.File], and moves the section's position to the Range's end. It returns any other source as it is.
func Wrap(source io.Reader) io.Reader {
	limited, ok := source.(*io.LimitedReader)
	if !ok {
		return source
	}
	section, ok := limited.R.(*io.SectionReader)
	if !ok {
		return source
	}
	outer, start, length := rest(section)
	file, ok := outer.(*os.File)
	if !ok {
		return source
	}

	length = min(length, limited.N)
	_, _ = section.Seek(length, io.SeekCurrent) // It stays within the section.
	return Range{io.NewSectionReader(file, start, length)}
}

// rest describes what has not been read of a section.
func rest(section *io.SectionReader) (outer io.ReaderAt, start, length int64) {
	outer, start, length = section.Outer()
	read, _ := section.Seek(0, io.SeekCurrent) // This only asks.
	return outer, start + read, length - read
}

// WriteTo uses sendfile if w is a socket.
func (r Range) WriteTo(w io.Writer) (int64, error) {
	socket, isSocket := w.(syscall.Conn)
	if !isSocket {
		return io.Copy(w, r.SectionReader)
	}

	file, start, length := rest(r.SectionReader)
	sent, err := send(socket, file.(*os.File), start, length)
	_, _ = r.Seek(sent, io.SeekCurrent)
	// Some file systems cannot do it.
	if sent == 0 && (errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported)) {
		return io.Copy(w, r.SectionReader)
	}
	return sent, err
}

func send(socket syscall.Conn, file *os.File, start, length int64) (sent int64, err error) {
	rawSocket, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	rawFile, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}

	t := transfer{next: start, end: start + length}
	var socketErr error
	fileErr := rawFile.Control(func(fileFD uintptr) {
		socketErr = rawSocket.Write(func(socketFD uintptr) bool { return t.advance(int(socketFD), int(fileFD)) })
	})
	return t.next - start, errors.Join(fileErr, socketErr, t.err)
}

type transfer struct {
	next, end int64
	err       error
}

// advance sends until the socket is full, and reports whether the transfer is over.
func (t *transfer) advance(socket, file int) (over bool) {
	for t.next < t.end {
		offset := t.next // Only some systems move it.
		n, err := unix.Sendfile(socket, file, &offset, int(min(t.end-t.next, maxCall)))
		t.next += int64(max(n, 0))
		switch {
		case errors.Is(err, unix.EAGAIN):
			return false
		case errors.Is(err, unix.EINTR):
		case err != nil:
			t.err = os.NewSyscallError("sendfile", err)
			return true
		case n == 0:
			t.err = io.ErrUnexpectedEOF
			return true
		}
	}
	return true
}
