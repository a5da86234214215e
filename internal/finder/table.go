package finder

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"
)

const (
	// maxCells bounds the memory of one row, which could hold them all.
	maxCells = 2_000_000
	// aligned is the separator of a table whose columns are padded with spaces.
	aligned = ' '
)

var (
	// headingOfTwoWords is such as IMAGE ID.
	headingOfTwoWords = regexp.MustCompile(`(\S) (ID|SIZE|USAGE)\b`)
	markdownLink      = regexp.MustCompile(`^\[([^\]]+)\]\(\S*\)$`)
	shortID           = regexp.MustCompile(`^[0-9a-f]{12,13}$`)
	// listedImage is a row of docker images or crictl images, pasted without the header.
	listedImage = regexp.MustCompile(`^(\S+)\s+(\S+)\s+[0-9a-f]{12,13}(\s|$)`)
)

// IsSheet reports whether a file's name says that it is a spreadsheet's export.
func IsSheet(name string) bool { return extensionOf(name) == ".csv" || extensionOf(name) == ".tsv" }

type row struct {
	line  int
	cells []string
}

func (r row) cell(column int) string {
	if column < 0 || column >= len(r.cells) {
		return ""
	}
	text := Tidy(r.cells[column])
	if match := markdownLink.FindStringSubmatch(text); match != nil {
		text = Tidy(match[1])
	}
	if text == "<none>" || text == "<untagged>" || strings.Trim(text, "-:") == "" {
		return ""
	}
	return text
}

// rowsOf yields the rows that have something in them.
func rowsOf(content string, separator rune) iter.Seq[row] {
	if separator == aligned {
		return alignedRows(content)
	}
	return func(yield func(row) bool) {
		reader := csv.NewReader(strings.NewReader(content))
		reader.Comma = separator
		reader.Comment = '#'
		reader.FieldsPerRecord = -1
		reader.LazyQuotes = true
		reader.TrimLeadingSpace = separator != '\t'
		for {
			cells, err := reader.Read()
			if errors.Is(err, io.EOF) {
				return // With these settings there is no other error.
			}
			line, _ := reader.FieldPos(0)
			if entryOf(strings.Join(cells, "")) != "" && !yield(row{line: line, cells: cells}) {
				return
			}
		}
	}
}

func alignedRows(content string) iter.Seq[row] {
	const maxColumns = 20
	return func(yield func(row) bool) {
		for number, line := range entries(content) {
			r := row{line: number}
			for cell := range strings.FieldsSeq(headingOfTwoWords.ReplaceAllString(line, "${1}_$2")) {
				if len(r.cells) == maxColumns {
					break
				}
				r.cells = append(r.cells, cell)
			}
			if !yield(r) {
				return
			}
		}
	}
}

func (f *finder) table(content string, l layout) error {
	if l.separator != aligned && strings.Count(content, string(l.separator)) > maxCells {
		return fmt.Errorf("it has more than the limit of %d cells", maxCells)
	}
	for r := range rowsOf(plainSpace.Replace(content), l.separator) {
		// Tables that were joined repeat their header.
		if r.line <= l.header.line || slices.Equal(r.cells, l.header.cells) {
			continue
		}
		for _, column := range l.images {
			f.tableCell(r, column, l)
		}
		if f.err != nil {
			break
		}
	}
	return f.err
}

func (f *finder) tableCell(r row, column int, l layout) {
	at := Origin{Line: r.line}
	name := r.cell(column)
	isOtherText := l.separator == aligned && (len(r.cells) == 1 || r.cells[0] == "$") // It may be the next prompt.
	if name == "" || isOtherText || isID(name) || shortID.MatchString(name) || isURL(name) || isFileName(name) {
		return
	}
	if registry := r.cell(l.registry); registry != "" && !strings.HasPrefix(name, registry+"/") {
		name = registry + "/" + name
	}
	switch {
	case versioned(name) || l.tag < 0 && l.digest < 0:
		f.addSideBySide(name, at)
	case r.cell(l.tag) != "":
		f.add(name+":"+r.cell(l.tag), at)
	case isID(r.cell(l.digest)):
		f.add(name+"@"+r.cell(l.digest), at)
	default:
		f.warnOfUntaggedRow(name, at)
	}
}

func (f *finder) warnOfUntaggedRow(name string, at Origin) {
	f.warn(at, "%.200q was left out, because its row has no tag", name)
}

// listedRow adds a row of docker images that has no header above it, and reports whether line was one.
func (f *finder) listedRow(line string, at Origin) bool {
	match := listedImage.FindStringSubmatch(line)
	switch {
	case match == nil:
		return false
	case match[1] == "<none>":
	case match[2] == "<none>":
		f.warnOfUntaggedRow(match[1], at)
	default:
		f.add(match[1]+":"+match[2], at)
	}
	return true
}
