
// One pass of a stable merge sort of every row: FAN sorted runs become one. Each element finds its
// own place, by counting the elements of the other runs that come before it.

DEVICE bool precedes(Key first, Key second) {
  const auto x = widen(first), y = widen(second);
  return x < y || (x == x && y != y);  // NaN is last
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(
    Key* merged_keys, int64* merged_order, const Key* keys, const int64* order,
    int64 total, int64 length, int64 run) {
  const int64 threads = int64(gridDim.x) * THREADS;
  for (int64 each = int64(blockIdx.x) * THREADS + threadIdx.x; each < total; each += threads) {
    const int64 column = each % length, row = each - column;
    const int64 own = column - column % run, first = column - column % (FAN * run);
    const Key key = keys[each];
    int64 place = first + column - own;
    for (int64 other = first; other < first + FAN * run && other < length; other += run) {
      if (other == own) continue;
      int64 low = other, high = other + run < length ? other + run : length;
      while (low < high) {
        const int64 middle = (low + high) / 2;
        const Key met = keys[row + middle];
        // Of equal keys, that of the earlier run comes first.
        if (other < own ? !precedes(key, met) : precedes(met, key)) low = middle + 1;
        else high = middle;
      }
      place += low - other;
    }
    merged_keys[row + place] = key;
    merged_order[row + place] = run == 1 ? column : order[each];
  }
}
