package finder

import (
	"regexp"
	"slices"
	"strings"
)

// maxTitleRows is how many rows may stand above a table's header.
const maxTitleRows = 10

var (
	separators = []rune{'\t', ';', ',', '|', aligned}
	// imageHeadings are in order of preference, since a Repository column beside an Image column is Git's.
	imageHeadings = []*regexp.Regexp{
		regexp.MustCompile(`^(container|docker|oci|full|source|base)?images?(name|ref|reference|url|uri|path|list)?s?$`),
		regexp.MustCompile(`^(repository|repositories|repo|ref|reference)(name|url|uri|tag)?s?$`),
	}
	tagHeading = regexp.MustCompile(`^(image)?(tag|version)$`)
	notLetters = regexp.MustCompile(`[^a-z]+`)
)

// layout says where a table has its images. A column that it lacks is -1.
type layout struct {
	separator             rune
	header                row
	images                []int
	registry, tag, digest int
}

// layoutOf finds the header of a table among the first rows. A sheet need not have one.
func layoutOf(name, sample string) (layout, bool) {
	for _, separator := range separators {
		if l, found := headedLayout(name, sample, separator); found {
			return l, true
		}
	}
	if IsSheet(name) {
		return guessedLayout(sample)
	}
	return layout{}, false
}

// sampleOf returns as much of an input as tells a table or a Dockerfile.
func sampleOf(content []byte) string {
	const size = 64 << 10
	return plainSpace.Replace(string(content[:min(len(content), size)]))
}

func headedLayout(name, sample string, separator rune) (layout, bool) {
	above := 0
	for r := range rowsOf(sample, separator) {
		text := strings.Join(r.cells, " ")
		isYAML := !IsSheet(name) && (bracket.MatchString(text) || yamlKey.MatchString(text))
		if isYAML || above > maxTitleRows || slices.ContainsFunc(r.cells, isVersionedCell) {
			break
		}
		l := layoutOfHeader(r, separator)
		isProse := separator == aligned && text != strings.ToUpper(text)
		// A header of one cell says nothing of the separator, so it waits for the commonest.
		waitsForComma := len(r.cells) == 1 && separator != ','
		if len(l.images) > 0 && !isProse && !waitsForComma {
			return l, true
		}
		isWordImage := len(r.cells) == 1 && qualified(r.cell(0)+":latest") && !IsSheet(name)
		if isWordImage {
			break // This is a list, and no title.
		}
		above++
	}
	return layout{}, false
}

func isVersionedCell(cell string) bool { return versioned(Tidy(cell)) }

func layoutOfHeader(header row, separator rune) layout {
	var headings []string
	for _, cell := range header.cells {
		heading := strings.ToLower(cell)
		if len(header.cells) == 1 && strings.ContainsAny(heading, "/;|\t$") {
			heading = "" // It is an image, or a row with another separator.
		}
		headings = append(headings, notLetters.ReplaceAllString(heading, ""))
	}
	l := layout{
		separator: separator,
		header:    header,
		registry:  slices.Index(headings, "registry"),
		tag:       slices.IndexFunc(headings, tagHeading.MatchString),
		digest:    slices.Index(headings, "digest"),
	}
	for _, pattern := range imageHeadings {
		for column, heading := range headings {
			if pattern.MatchString(heading) {
				l.images = append(l.images, column)
			}
		}
		if len(l.images) > 0 {
			return l
		}
	}
	if name := slices.Index(headings, "name"); name >= 0 && (l.tag >= 0 || len(headings) == 1) {
		l.images = []int{name}
	}
	return l
}

// guessedLayout takes the columns that are mostly images, for a sheet whose header is missing or in other words.
func guessedLayout(sample string) (layout, bool) {
	for _, separator := range []rune{'\t', ';', ','} {
		rows := slices.Collect(rowsOf(sample, separator))
		if len(rows) == 0 || len(rows[0].cells) == 1 && separator != ',' {
			continue
		}
		l := layout{separator: separator, images: columnsOfImages(rows), registry: -1, tag: -1, digest: -1}
		if len(l.images) == 0 {
			continue
		}
		if isHeading(rows[0], l.images) {
			l.header = rows[0]
			isDestination := func(column int) bool { return destination.MatchString(l.header.cell(column)) }
			l.images = slices.DeleteFunc(l.images, isDestination)
		}
		return l, true
	}
	return layout{}, false
}

func columnsOfImages(rows []row) (columns []int) {
	for column := range rows[0].cells {
		images, others := 0, 0
		for i, r := range rows {
			if versioned(r.cell(column)) {
				images++
			} else if r.cell(column) != "" && i > 0 {
				others++
			}
		}
		if images > 0 && images >= others {
			columns = append(columns, column)
		}
	}
	return columns
}

// isHeading tells a header from a first row whose images are single words.
func isHeading(first row, columns []int) bool {
	if slices.ContainsFunc(columns, func(column int) bool { return strings.ContainsAny(first.cell(column), "/:") }) {
		return false
	}
	cell := first.cell(columns[0])
	mayBeImage := qualified(cell+":latest") && !strings.Contains(cell, "image") && cell != "name" && cell != "container"
	return !mayBeImage || len(columns) > 1
}
