//go:build linux

// Bench measures perkv beside Badger and bbolt, through their public APIs and
// with every commit synced. docs/performance.md has the method and the figures.
//
// Each store runs in a process of its own, which is frozen while another is
// measured. So no store pays for another's garbage or compactions, nor gets its
// own done for free.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"
)

var (
	runFlag     = flag.String("run", "", "run only the rows whose `suite/row` name matches this regexp")
	storesFlag  = flag.String("stores", "perkv,badger,bbolt", "the stores to measure")
	roundsFlag  = flag.Int("rounds", 5, "measurements of each row; the median is reported")
	timeFlag    = flag.Duration("time", time.Second, "length of one measurement")
	scaleFlag   = flag.Float64("scale", 1, "multiplies the number of keys")
	dirFlag     = flag.String("dir", "", "where to put the data (default: the temporary directory)")
	profileFlag = flag.String("cpuprofile", "", "write a CPU profile of perkv's last measurement to this `file`")
	workerFlag  = flag.String("worker", "", "internal: serve measurements of this `suite,store,directory`")
)

var suites = []*suite{basicSuite, largeValueSuite, loadSuite, hotSuite, lockSuite, largeTxnSuite,
	versionsSuite, queueSuite, beyondMemorySuite, spaceSuite, gcLoadSuite, shapeSuite, longKeySuite, blobSuite, pastSuite}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *workerFlag != "" {
		if err := serve(*workerFlag); err != nil {
			log.Fatal(err)
		}
		return
	}
	filter, err := regexp.Compile(*runFlag)
	if err != nil || *roundsFlag < 1 || *scaleFlag <= 0 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	fmt.Printf("%s %s/%s, %d cores; medians of %d rounds of %v\n", runtime.Version(), runtime.GOOS, runtime.GOARCH,
		runtime.NumCPU(), *roundsFlag, *timeFlag)
	for _, s := range suites {
		if err := s.drive(filter, strings.Split(*storesFlag, ",")); err != nil {
			log.Fatal(err)
		}
	}
}

func scaled(n int) int { return max(int(float64(n)**scaleFlag), 10) }
