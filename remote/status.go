package remote

import (
	"cmp"
	"context"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/backend"
)

// Status is [perkv.DB.Status] without a [Dial], which needs placement to have a
// leader. So it still answers when a cluster has lost its majority.
func Status(ctx context.Context, addrs []string, opts *Options) (perkv.Status, error) {
	if len(addrs) == 0 {
		return perkv.Status{}, errNoAddress
	}
	c := new(conn)
	if err := c.init(cmp.Or(opts, &Options{})); err != nil {
		return perkv.Status{}, err
	}
	defer c.admin.disconnect()
	scheme := "http://"
	if c.transport.TLSClientConfig != nil {
		scheme = "https://"
	}
	c.admin.members = func() (urls []string) {
		for _, addr := range addrs {
			urls = append(urls, scheme+addr)
		}
		return urls
	}
	db, _ := backend.NewDB(nil, c, true).(*perkv.DB)
	return db.Status(ctx)
}
