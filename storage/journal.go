package storage

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"time"
)

// The journal is a second copy of the holdings, tags and pins, which is read only if records.db is lost.
// Each save appends its changes, one record a line:
//
//	CHECKSUM <tab> BUCKET <tab> "KEY" <tab> JSON, or nothing for a deletion
//
// It may lack lines: appends are not synced, a line may rot, and an older Larder does not write it at all.
// That is safe, because a line only ever says that a repository really had some content, and how. A blob that
// no line covers may have been private, so it is served to nobody and is downloaded again.
const (
	// The journal is rewritten once it has doubled and grown by journalSlack.
	journalSlack      = 16 << 10
	journalRetryDelay = time.Minute
)

// journal is the state of the journal file.
type journal struct {
	size      int64
	upToDate  bool      // it has every saved change, so later ones can be appended
	rewriteAt int64     // the size past which it is rewritten
	retryAt   time.Time // after a failure
}

func appendJournalLine(lines []byte, r record) []byte {
	body := fmt.Appendf(nil, "%s\t%q\t%s", r.bucket, r.key, r.value)
	return fmt.Appendf(lines, "%08x\t%s\n", crc32.ChecksumIEEE(body), body)
}

func parseJournalLine(line []byte) (r record, valid bool) {
	fields := bytes.SplitN(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"), 4)
	if len(fields) != 4 {
		return record{}, false
	}
	key, err := strconv.Unquote(string(fields[2]))
	r = record{bucket: string(fields[1]), key: key}
	if len(fields[3]) > 0 {
		r.value = fields[3]
	}
	return r, err == nil && bytes.Equal(appendJournalLine(nil, r), line)
}

// readJournal returns the records that the journal's valid lines add up to.
func (f folder) readJournal() (recordSet, error) {
	set := newRecordSet()
	file, err := os.Open(f.journal())
	if err != nil {
		return set, ignoreMissing(err)
	}
	defer file.Close() //nolint:errcheck // Only read.

	lines := bufio.NewReader(file)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return set, nil
		}
		if err != nil {
			return set, err
		}
		if r, valid := parseJournalLine(line); valid {
			_ = set.apply(r) // A record that does not decode is left out like a rotten line.
		}
	}
}

// updateJournal adds records that have just been saved. A failure is only counted, since records.db has them.
// The caller holds s.saving.
func (s *Store) updateJournal(saved []record) {
	var err error
	switch {
	case time.Now().Before(s.journal.retryAt):
		return
	case !s.journal.upToDate || s.journal.size > s.journal.rewriteAt:
		err = s.rewriteJournal()
	case len(saved) > 0:
		err = s.writeJournal(saved, s.journal.size)
	default:
		return
	}

	s.journal.size = sizeOf(s.folder.journal())
	s.journal.upToDate = err == nil
	s.countRecords()
	if err != nil {
		s.journal.retryAt = time.Now().Add(journalRetryDelay)
		s.noteDiskFault(err)
	}
}

// rewriteJournal writes over the file, which needs no room for two. If a crash cuts that short,
// records.db is still there, and the journal is rewritten at every start.
func (s *Store) rewriteJournal() error {
	records, err := s.allRecords()
	if err != nil {
		return err
	}
	if err := s.writeJournal(records, 0); err != nil {
		return err
	}
	s.journal.rewriteAt = 2*sizeOf(s.folder.journal()) + journalSlack
	return syncPath(s.disk, s.folder.journal())
}

// writeJournal writes records at an offset, and ends the file after them.
func (s *Store) writeJournal(records []record, off int64) error {
	var lines []byte
	for _, r := range records {
		lines = appendJournalLine(lines, r)
	}
	return s.retryWithRoom(int64(len(lines)), func() error {
		file, err := os.OpenFile(s.folder.journal(), os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		// Cut first, so that no old line can follow and undo a new one.
		err = file.Truncate(off)
		if err == nil {
			err = s.disk.WriteAt(file, lines, off)
		}
		return errors.Join(err, file.Close())
	})
}
