package render

import (
	"bytes"
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/larder/larder/cmd/larder/internal/helm"
	"github.com/larder/larder/internal/finder"
	"github.com/larder/larder/registry/oci"
)

// rendering is what helm or kustomize made, or the values that stand in for it.
type rendering struct {
	text []byte
	// from are the files that it was made of, the one that wins first.
	from       []string
	defaultTag string
	guessed    bool
}

// addRendered adds the images of a rendering, each at the line that a person must edit.
func (r *reader) addRendered(u *unit, made rendering) {
	l := locator{files: made.from, sources: &r.sources, texts: map[string][]byte{}}
	// Nobody wrote it as a list of images, so it is read as a file in a folder is.
	options := finder.Options{Name: "rendered.yaml", InFolder: true, DeclaredOnly: r.declaredOnly}
	options.DefaultTag = made.defaultTag
	options.VisitObject = func(o finder.Object) {
		if isKept(o) {
			u.keep(o, cmp.Or(l.object(o), u.home))
		}
	}
	found, err := finder.Find(made.text, options)
	if err != nil {
		u.warn("what it renders cannot be read: %v", err)
	}
	for _, m := range found.Mentions {
		at := cmp.Or(l.image(m), u.home)
		m.Line = at.line
		f := u.findingsFor(at.file, made.guessed)
		f.mentions = append(f.mentions, m)
	}
	for _, w := range found.Warnings {
		at := cmp.Or(l.warning(w), u.home)
		w.Line = at.line
		f := u.findingsFor(at.file, made.guessed)
		f.warnings = append(f.warnings, w)
	}
}

// source is what the finder makes of a file as it is written.
type source struct {
	mentions []finder.Mention
	warnings []finder.Warning
	objects  []finder.Origin
}

// sourceCache reads a file once, though many overlays share it. Its zero value is ready for use.
type sourceCache struct {
	mu    sync.Mutex
	files map[string]source
}

func (c *sourceCache) get(file string) source {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, known := c.files[file]
	if known {
		return s
	}
	// A file that cannot be read is only one place less to point at.
	content, _ := finder.ReadFromFolder(file)
	found, _ := finder.Find(content, finder.Options{
		Name:        file,
		VisitObject: func(o finder.Object) { s.objects = append(s.objects, o.Origin) },
	})
	s.mentions, s.warnings = found.Mentions, found.Warnings
	if c.files == nil {
		c.files = map[string]source{}
	}
	c.files[file] = s
	return s
}

// locator finds where something rendered is written. Its methods return the zero place if they cannot.
type locator struct {
	// files are in order of precedence.
	files   []string
	sources *sourceCache
	texts   map[string][]byte
}

// having lists the files that have a word in them, which saves parsing the others.
func (l locator) having(word string) (files []string) {
	for _, file := range l.files {
		if _, read := l.texts[file]; !read {
			l.texts[file], _ = finder.ReadFromFolder(file)
		}
		if bytes.Contains(l.texts[file], []byte(word)) {
			files = append(files, file)
		}
	}
	return files
}

// isSameObject allows for the namespace, the prefix and the suffix that rendering may give an object.
func isSameObject(written, rendered string) bool {
	writtenKind, _, _ := strings.Cut(written, "/")
	renderedKind, _, _ := strings.Cut(rendered, "/")
	return writtenKind == renderedKind && strings.Contains(path.Base(rendered), path.Base(written))
}

// object prefers the file that declares an object to those that patch it.
func (l locator) object(o finder.Object) (at place) {
	for _, file := range l.having(o.Kind) {
		for _, written := range l.sources.get(file).objects {
			isExact := path.Base(written.Object) == o.Name
			if isSameObject(written.Object, o.Object) && (isExact || at == place{}) {
				at = place{file: file, line: written.Line}
			}
		}
	}
	return at
}

var quoted = regexp.MustCompile(`"([^"]+)"`)

func (l locator) warning(w finder.Warning) place {
	about := "image"
	if match := quoted.FindStringSubmatch(w.Message); match != nil {
		about = path.Base(match[1])
	}
	for _, file := range l.having(about) {
		for _, written := range l.sources.get(file).warnings {
			if written.Message == w.Message && (written.Object == "" || isSameObject(written.Object, w.Object)) {
				return place{file: file, line: written.Line}
			}
		}
	}
	return place{}
}

// image tries the surest signs first: the same image, the same text, the tag, and last the name.
func (l locator) image(m finder.Mention) place {
	m.Text = finder.Tidy(m.Text)
	ref, err := oci.ParseReference(m.Text)
	if err != nil {
		return l.line(m.Text, anyLine)
	}
	name := path.Base(ref.Repo.Name)
	if at := l.sameImage(m, ref, name); at != (place{}) {
		return at
	}
	if at := l.line(m.Text, anyLine); at != (place{}) {
		return at
	}
	hex := strings.TrimPrefix(string(ref.Digest), "sha256:")
	for _, version := range []string{hex, ref.Tag, strings.TrimPrefix(ref.Tag, "v")} {
		if at := l.version(version, name); at != (place{}) {
			return at
		}
	}
	return l.line(name, namesImage)
}

func (l locator) sameImage(m finder.Mention, ref oci.Reference, name string) (inOtherObject place) {
	for _, file := range l.having(name) {
		if filepath.Base(file) == helm.ChartFile {
			continue // Its annotations only record the images.
		}
		for _, written := range l.sources.get(file).mentions {
			if other, _ := oci.ParseReference(finder.Tidy(written.Text)); other != ref {
				continue
			}
			at := place{file: file, line: cmp.Or(written.VersionLine, written.Line)}
			if written.Object == "" || finder.IsKustomization(file) || isSameObject(written.Object, m.Object) {
				return at
			}
			inOtherObject = cmp.Or(inOtherObject, at)
		}
	}
	return inOtherObject
}

var (
	anyLine      = regexp.MustCompile(``)
	namesImage   = regexp.MustCompile(`(?i)image|repo|newName`)
	namesVersion = regexp.MustCompile(`(?i)tag|version|digest|sha|image|value:`)
)

// nearby is how many lines may be between an image's name and its tag.
const nearby = 4

// version prefers a line that has the image's name nearby, since images may share a tag.
func (l locator) version(version, name string) place {
	candidates := slices.DeleteFunc(l.lines(version, namesVersion), func(at place) bool {
		return filepath.Base(at.file) == helm.ChartFile && !l.chartNames(filepath.Dir(at.file), name)
	})
	for _, at := range candidates {
		lines := bytes.Split(l.texts[at.file], []byte("\n"))
		around := lines[max(0, at.line-1-nearby):min(len(lines), at.line+nearby)]
		if slices.ContainsFunc(around, func(line []byte) bool { return hasWord(line, name) && namesImage.Match(line) }) {
			return at
		}
	}
	return cmp.Or(candidates...)
}

// chartNames reports whether a chart names an image itself. If only a subchart does, that has an appVersion of its own.
func (l locator) chartNames(dir, name string) bool {
	return slices.ContainsFunc(l.lines(name, namesImage), func(at place) bool {
		return isInside(at.file, dir) && !isInside(at.file, filepath.Join(dir, "charts"))
	})
}

func (l locator) line(word string, kind *regexp.Regexp) place { return cmp.Or(l.lines(word, kind)...) }

// lines lists the first lines of some kind that have a word, outside comments.
func (l locator) lines(word string, kind *regexp.Regexp) (places []place) {
	const enough = 20
	if word == "" {
		return nil
	}
	for _, file := range l.having(word) {
		number := 0
		for line := range bytes.Lines(l.texts[file]) {
			number++
			line, _, _ = bytes.Cut(line, []byte("#"))
			isRecord := filepath.Base(file) == helm.ChartFile && !bytes.HasPrefix(line, []byte("appVersion"))
			if hasWord(line, word) && kind.Match(line) && !isRecord && len(places) < enough {
				places = append(places, place{file: file, line: number})
			}
		}
	}
	return places
}

// hasWord does not take 1.2 for a part of 1.2.3, or web for a part of web-api.
func hasWord(line []byte, word string) bool {
	continuesWord := func(i int) bool {
		return i >= 0 && i < len(line) && strings.IndexByte(" \t\r\n\"':=@/,{}[]", line[i]) < 0
	}
	for start := 0; ; start++ {
		i := bytes.Index(line[start:], []byte(word))
		if i < 0 {
			return false
		}
		start += i
		if !continuesWord(start-1) && !continuesWord(start+len(word)) {
			return true
		}
	}
}
