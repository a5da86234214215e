package k8s

import (
	"fmt"
	"reflect"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/larder/larder/internal/bounded"
)

// failureLife is short, since a Secret is often applied just after what names it.
const failureLife = 3 * time.Second

// Name is an object's, with its namespace.
type Name = types.NamespacedName

// Memo remembers the API's answers for a while, and goes on with the last while the API cannot be reached.
type Memo[T any] struct {
	// Changed, if it is set, is called when an answer differs from the one before.
	Changed func(Name)

	life    time.Duration
	answers *lru.Cache[Name, answer[T]]
}

type answer[T any] struct {
	value T
	err   error
	until time.Time
}

// NewMemo returns one whose answers last for life.
func NewMemo[T any](life time.Duration) *Memo[T] {
	answers := bounded.NewLRU[Name, answer[T]](50_000)
	return &Memo[T]{life: life, answers: answers}
}

// Get asks only if it has no recent answer.
func (m *Memo[T]) Get(name Name, ask func() (T, error)) (T, error) {
	last, known := m.answers.Get(name)
	if time.Now().Before(last.until) {
		return last.value, last.err
	}
	next := answer[T]{until: time.Now().Add(m.life)}
	next.value, next.err = ask()
	if next.err != nil && !apierrors.IsForbidden(next.err) {
		next.until = time.Now().Add(failureLife)
		if known && !apierrors.IsNotFound(next.err) {
			next.value, next.err = last.value, last.err
		}
	}
	m.answers.Add(name, next)

	same := reflect.DeepEqual(last.value, next.value) && fmt.Sprint(last.err) == fmt.Sprint(next.err)
	if known && !same && m.Changed != nil {
		m.Changed(name)
	}
	return next.value, next.err
}

// Expire makes the next Get ask.
func (m *Memo[T]) Expire(name Name) {
	if last, known := m.answers.Get(name); known {
		last.until = time.Time{}
		m.answers.Add(name, last)
	}
}

// Has reports whether there has been any answer.
func (m *Memo[T]) Has(name Name) bool { return m.answers.Contains(name) }

// Last returns the last answer, however old, or the zero value.
func (m *Memo[T]) Last(name Name) (T, error) {
	last, _ := m.answers.Get(name)
	return last.value, last.err
}
