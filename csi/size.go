// The size that an image gets for a claim.

package main

import (
	"math"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

const (
	mib          = 1 << 20
	defaultBytes = 1024 * mib
)

// The least that mkfs accepts, with a journal, and that the test for a blank volume can read.
var leastBytes = map[string]int64{"ext4": blankBytes, "xfs": 300 * mib}

// chooseSize returns whole MiB within the range. `usual` is for a range that requires nothing.
func chooseSize(wanted *csi.CapacityRange, least, usual int64) (int64, error) {
	required, limit := wanted.GetRequiredBytes(), wanted.GetLimitBytes()
	if required < 0 || limit < 0 {
		return 0, invalid("the capacity is negative")
	}
	if limit == 0 {
		limit = math.MaxInt64
	}
	limit -= limit % mib
	if required == 0 {
		required = min(usual, limit)
	}
	size := max(required, least)
	if size > limit {
		return 0, outOfRange("the volume needs %d bytes, in whole MiB, which is over its limit of "+
			"%d: raise that", size, limit)
	}
	return (size + mib - 1) / mib * mib, nil
}

func isWithin(size int64, wanted *csi.CapacityRange) bool {
	limit := wanted.GetLimitBytes()
	return size >= wanted.GetRequiredBytes() && (limit == 0 || size <= limit)
}
