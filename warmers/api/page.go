package api

import (
	"net/http"

	"github.com/larder/larder/warmers/internal/console"
)

// Page serves the console on / and its parts under /page/.
func Page() http.Handler { return console.Handler() }
