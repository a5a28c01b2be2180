package clustertest_test

import (
	"sync"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// Tests start in the order of their files, so this build runs during the tests that are not parallel.
// Otherwise the upgrade tests would fill all the parallel slots while they wait for it.
func TestPreviousReleaseBuildsAndRuns(t *testing.T) {
	var build sync.WaitGroup
	build.Go(func() { _, _ = testcluster.BuildPreviousRelease() }) // PreviousRelease reports a failure
	t.Parallel()
	build.Wait()
	runCommandOf(t, testcluster.PreviousRelease(t), 0, "braidmq", "--version")
}
