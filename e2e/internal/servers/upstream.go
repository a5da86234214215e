package servers

import (
	"os"

	"github.com/larder/larder/registry/registrytest"
)

// BedUpstream starts a cluster bed's registry on port 443, and has the bed's programs trust its authority.
// Its repository "private" is the owner's.
func BedUpstream(address string) (*registrytest.Upstream, *registrytest.Authority, error) {
	authority, err := registrytest.NewAuthority()
	if err != nil {
		return nil, nil, err
	}
	options := registrytest.Options{Listen: address + ":443", TLS: true, Authority: authority, Auth: registrytest.Bearer}
	up, err := registrytest.Start(options)
	if err != nil {
		return nil, nil, err
	}
	up.SetAccount("owner", "pw", "private")
	return up, authority, os.WriteFile(os.Getenv("SSL_CERT_FILE"), authority.PEM(), 0o644)
}
