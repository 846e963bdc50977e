package servertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/wire"
)

// Certs are the PEM files of a CA and of one certificate that it signed, which
// is good for a client and for a server on loopback.
type Certs struct {
	CAFile, CertFile, KeyFile string
	// Server and Client are the settings that those files give each end.
	Server, Client *tls.Config
	// Node is Server with another certificate, which may join a cluster.
	Node *tls.Config
}

// NewCerts makes a new CA, so the results of two calls do not trust each other.
func NewCerts(t testing.TB) Certs {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("make certificates: %v", err)
		}
	}
	dir := t.TempDir()
	write := func(name, kind string, der []byte, err error) string {
		check(err)
		path := filepath.Join(dir, name)
		check(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)

	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, NotBefore: from, NotAfter: until,
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	var c Certs
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	c.CAFile = write("ca.pem", "CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	c.CertFile = write("cert.pem", "CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	c.KeyFile = write("key.pem", "PRIVATE KEY", der, err)

	c.Server, err = server.MutualTLS(c.CAFile, c.CertFile, c.KeyFile)
	check(err)
	leaf.Subject.OrganizationalUnit = []string{cluster.NodeUnit}
	der, err = x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	c.Node, err = server.MutualTLS(c.CAFile, write("node.pem", "CERTIFICATE", der, err), c.KeyFile)
	check(err)
	c.Client, err = wire.LoadTLS(c.CAFile, c.CertFile, c.KeyFile)
	check(err)
	return c
}
