package remote

import (
	"runtime"
	"sync"

	pingcaplog "github.com/pingcap/log"
	"github.com/tikv/client-go/v2/config"
	"go.uber.org/zap"
)

var silence = sync.OnceFunc(func() {
	pingcaplog.ReplaceGlobals(zap.NewNop(), &pingcaplog.ZapProperties{Level: zap.NewAtomicLevel()})
})

var configuring sync.Mutex

// configureProcess sets what TiKV's client keeps per process. The package's
// comment lists it.
func configureProcess(security config.Security) {
	silence()
	configuring.Lock()
	defer configuring.Unlock()
	config.UpdateGlobal(func(cfg *config.Config) {
		if security.ClusterSSLCA != "" {
			cfg.Security = security
		}
		client := &cfg.TiKVClient
		client.GrpcSharedBufferPool = true
		// Each connection thins the batches of the others, so it pays only with cores to spare.
		if usual := config.DefaultTiKVClient().GrpcConnectionCount; client.GrpcConnectionCount == usual {
			client.GrpcConnectionCount = min(usual, uint(runtime.GOMAXPROCS(0)+3)/4)
		}
	})
}
