package main

import (
	"math"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

func TestChooseSize(t *testing.T) {
	const least, usual, none = 16 * mib, 1024 * mib, 0
	for _, each := range []struct{ required, limit, want int64 }{
		{0, 0, usual},
		{0, 100*mib + 1, 100 * mib},
		{1, 0, least},
		{32 * mib, 32 * mib, 32 * mib},
		{32*mib + 1, 0, 33 * mib},
		{32*mib + 1, 33*mib - 1, none},
		{1, least - 1, none},
		{math.MaxInt64, 0, none},
		{-1, 0, none},
	} {
		wanted := &csi.CapacityRange{RequiredBytes: each.required, LimitBytes: each.limit}
		got, err := chooseSize(wanted, least, usual)
		if got != each.want || (err != nil) != (each.want == none) {
			t.Errorf("%+v: got %d, %v", each, got, err)
		}
	}
}
