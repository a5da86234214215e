package text

import (
	"crypto/x509"
	"fmt"
)

// ReadCertPool returns a pool of the certificates in a PEM file. An error starts with the path.
func ReadCertPool(path string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	pem, err := ReadFile(path)
	if err != nil || !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s cannot be read as PEM certificates", path)
	}
	return pool, nil
}
