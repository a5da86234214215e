// Package lists keeps the declarations of warm lists, with their revisions and tombstones.
// It knows nothing of what has been fetched.
package lists

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/larder/larder/registry/oci"
)

// The sources of lists. Only its source may edit a list.
const (
	FromAPI     = "api"
	FromFile    = "file"
	FromCluster = "cluster"
	// FromAdmission has the images that one replica's webhook has just admitted, until discovery finds them.
	FromAdmission = "admission"
)

// Key identifies a list. A file's list has its folder as the namespace.
type Key struct {
	Source    string `json:"source"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// ID spells a key for storage. No ID is a prefix of another.
func ID(key Key) string {
	return key.Source + strconv.Quote(key.Namespace) + strconv.Quote(key.Name)
}

// KeyAtStartOf undoes [ID], for a text that starts with one.
func KeyAtStartOf(text string) Key {
	key := Key{}
	key.Source, _, _ = strings.Cut(text, `"`)
	_, _ = fmt.Sscanf(text[len(key.Source):], "%q%q", &key.Namespace, &key.Name) // Any other text leaves them empty.
	return key
}

// FullName spells a key for people, as NAME or NAMESPACE/NAME.
func FullName(key Key) string {
	if key.Namespace == "" {
		return key.Name
	}
	return key.Namespace + "/" + key.Name
}

// Compare orders keys by name. Of lists with the same name, the API's comes first.
func Compare(a, b Key) int {
	if a.Name != b.Name {
		return cmp.Compare(a.Name, b.Name)
	}
	return cmp.Compare(ID(a), ID(b))
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// APIKey names a list that is kept through the API.
func APIKey(name string) (Key, error) {
	if !namePattern.MatchString(name) {
		const rule = "use up to 253 letters, digits, '.', '_' and '-', starting with a letter or digit"
		return Key{}, oci.Errorf(oci.Invalid, "%.300q cannot name a list: %s", name, rule)
	}
	return Key{Source: FromAPI, Name: name}, nil
}

// NotFound is the error for a list that does not exist.
func NotFound(name string) error {
	return oci.Errorf(oci.NotFound, "there is no warm list %.300q", name)
}
