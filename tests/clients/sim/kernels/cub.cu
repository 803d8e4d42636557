// Kernels made of CUB's collectives. Each block of kThreads threads takes kItems items a thread.

#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

constexpr int kThreads = 128;
constexpr int kItems = 4;
constexpr int kTile = kThreads * kItems;

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(kThreads) name

template <typename T>
__device__ void load(const T* x, T (&items)[kItems]) {
  using Load = cub::BlockLoad<T, kThreads, kItems, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  __shared__ typename Load::TempStorage storage;
  Load(storage).Load(x + blockIdx.x * kTile, items);
}

template <typename T>
__device__ void store(T* y, T (&items)[kItems]) {
  using Store = cub::BlockStore<T, kThreads, kItems, cub::BLOCK_STORE_TRANSPOSE>;
  __shared__ typename Store::TempStorage storage;
  Store(storage).Store(y + blockIdx.x * kTile, items);
}

// Gives each tile's positions in the order of their keys, which is stable.
KERNEL(radix_sort)(const float* keys, int* order) {
  using Sort = cub::BlockRadixSort<float, kThreads, kItems, int>;
  __shared__ Sort::TempStorage storage;
  float items[kItems];
  int positions[kItems];
  load(keys, items);
  for (int k = 0; k < kItems; ++k) positions[k] = threadIdx.x * kItems + k;
  Sort(storage).Sort(items, positions);
  store(order, positions);
}

KERNEL(merge_sort)(const int* x, int* y) {
  using Sort = cub::BlockMergeSort<int, kThreads, kItems>;
  __shared__ Sort::TempStorage storage;
  int items[kItems];
  load(x, items);
  Sort(storage).Sort(items, [](int a, int b) { return a < b; });
  store(y, items);
}

// Each item's place in a stable sort by its low four bits, as a pass of the device's sort finds it.
KERNEL(rank)(const unsigned* x, int* y) {
  using Rank = cub::BlockRadixRankMatch<kThreads, 4, false>;
  __shared__ Rank::TempStorage storage;
  unsigned items[kItems];
  int ranks[kItems];
  cub::LoadDirectWarpStriped(threadIdx.x, x + blockIdx.x * kTile, items);
  Rank(storage).RankKeys(items, ranks, cub::BFEDigitExtractor<unsigned>(0, 4));
  cub::StoreDirectWarpStriped(threadIdx.x, y + blockIdx.x * kTile, ranks);
}

template <cub::BlockScanAlgorithm kAlgorithm>
__device__ void scan(const int* x, int* y) {
  using Scan = cub::BlockScan<int, kThreads, kAlgorithm>;
  __shared__ typename Scan::TempStorage storage;
  int items[kItems];
  load(x, items);
  Scan(storage).InclusiveSum(items, items);
  store(y, items);
}

KERNEL(raking_scan)(const int* x, int* y) { scan<cub::BLOCK_SCAN_RAKING>(x, y); }
KERNEL(warp_scans)(const int* x, int* y) { scan<cub::BLOCK_SCAN_WARP_SCANS>(x, y); }

KERNEL(sum)(const int* x, int* y) {
  using Reduce = cub::BlockReduce<int, kThreads>;
  __shared__ Reduce::TempStorage storage;
  int items[kItems];
  load(x, items);
  const int total = Reduce(storage).Sum(items);
  if (threadIdx.x == 0) y[blockIdx.x] = total;
}

// Of each item's low four bits.
KERNEL(histogram)(const unsigned* x, int* y) {
  using Histogram = cub::BlockHistogram<unsigned, kThreads, kItems, 16, cub::BLOCK_HISTO_ATOMIC>;
  __shared__ Histogram::TempStorage storage;
  __shared__ int counts[16];
  unsigned items[kItems];
  load(x, items);
  for (unsigned& item : items) item %= 16;
  Histogram(storage).Histogram(items, counts);
  __syncthreads();
  if (threadIdx.x < 16) y[blockIdx.x * 16 + threadIdx.x] = counts[threadIdx.x];
}
