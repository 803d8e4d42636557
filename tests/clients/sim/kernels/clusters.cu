// Kernels whose blocks cooperate in clusters. Each of those declared with KERNEL has one fault when
// `planted` is 1, and is sound when it is 0; they run as two clusters of two blocks of 64 threads.

#define KERNEL(name) extern "C" __global__ void __cluster_dims__(2, 1, 1) name(int* y, int planted)

__device__ void arrive() { asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory"); }
__device__ void wait() { asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory"); }

__device__ void meet() {
  arrive();
  wait();
}

__device__ void meet_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  wait();
}

__device__ void release_own() {
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
}

__device__ void release_all() { asm volatile("fence.acq_rel.cluster;" ::: "memory"); }

__device__ unsigned rank() {
  unsigned value;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(value));
  return value;
}

__device__ int* in_block(unsigned rank, int* address) {
  asm volatile("mapa.u64 %0, %0, %1;" : "+l"(address) : "r"(rank));
  return address;
}

__device__ int id() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Each thread gets the sum of the `x` of its cluster's blocks, which they read from each other.
extern "C" __global__ void __cluster_dims__(8, 1, 1) pull_sums(const int* x, int* y) {
  __shared__ int own;
  if (threadIdx.x == 0) own = x[blockIdx.x];
  meet();
  int sum = 0;
  for (int peer = 0; peer < 8; ++peer) sum += *in_block(peer, &own);
  arrive();
  y[id()] = sum;
  wait();
}

// The same, but each block writes to the others, by 32-bit addresses of dynamic shared memory.
extern "C" __global__ void __cluster_dims__(4, 1, 1) push_sums(const int* x, int* y) {
  extern __shared__ int slots[];
  __cluster_barrier_arrive();
  const int own = x[blockIdx.x];
  __cluster_barrier_wait();
  if (threadIdx.x < 4) {
    unsigned slot = __cvta_generic_to_shared(&slots[rank()]);
    asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(slot) : "r"(threadIdx.x));
    asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(slot), "r"(own) : "memory");
  }
  meet();
  y[id()] = slots[0] + slots[1] + slots[2] + slots[3];
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) count_threads(int* y) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  meet();
  atomicAdd(in_block(0, &count), 1);
  arrive();
  if (rank() != 0) return;
  wait();
  y[blockIdx.x / 2] = count;
}

__shared__ int cell;

// Leaves `cell` written, and every block started.
__device__ void begin() {
  if (threadIdx.x == 0) cell = 1;
  meet();
}

__device__ int* peer_cell() { return in_block(rank() ^ 1, &cell); }

KERNEL(block_barrier_only) {
  begin();
  if (threadIdx.x == 0) cell = 2;
  __syncthreads();
  if (!planted) meet();
  y[id()] = *peer_cell();
  meet();
}

KERNEL(reused_too_soon) {
  begin();
  y[id()] = *peer_cell();
  if (!planted) meet();
  if (threadIdx.x == 0) cell = 2;
  meet();
}

KERNEL(write_after_arrive) {
  begin();
  if (threadIdx.x == 0) cell = 2;
  arrive();
  if (planted && threadIdx.x == 0) cell = 3;
  wait();
  y[id()] = *peer_cell();
  meet();
}

KERNEL(read_before_wait) {
  begin();
  if (threadIdx.x == 0) cell = 2;
  arrive();
  if (planted) y[id()] = *peer_cell();
  wait();
  y[id()] += *peer_cell();
  meet();
}

KERNEL(own_write_after_arrive) {
  begin();
  arrive();
  if (threadIdx.x == 0) cell = 2;
  wait();
  if (!planted) meet();
  y[id()] = cell;
}

KERNEL(visitors_race) {
  begin();
  if (threadIdx.x == 0) *peer_cell() = 2;
  if (!planted) __syncthreads();
  if (threadIdx.x == 32) *peer_cell() = 3;
  meet();
}

// Reads the other block's `cell` after a relaxed barrier.
__device__ void read_relaxed(int* y) {
  meet_relaxed();
  asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
  y[id()] = *peer_cell();
  meet();
}

KERNEL(relaxed_without_fence) {
  if (threadIdx.x == 0) cell = 1;
  if (!planted) release_own();
  read_relaxed(y);
}

KERNEL(write_after_fence) {
  if (threadIdx.x == 0) cell = 1;
  release_own();
  if (planted && threadIdx.x == 0) cell = 2;
  read_relaxed(y);
}

KERNEL(fence_after_arrive) {
  if (threadIdx.x == 0) cell = 1;
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  release_own();
  wait();
  if (!planted) meet_relaxed();
  y[id()] = *peer_cell();
  meet();
}

KERNEL(fence_of_another_thread) {
  if (threadIdx.x == 0) cell = 1;
  if (threadIdx.x == planted) release_own();
  read_relaxed(y);
}

KERNEL(fence_not_after_the_write) {
  if (threadIdx.x == 0) cell = 1;
  if (!planted) __syncthreads();
  if (threadIdx.x == 32) release_own();
  read_relaxed(y);
}

KERNEL(fence_of_block_scope) {
  if (threadIdx.x == 0) cell = 1;
  planted ? __threadfence_block() : __threadfence();
  read_relaxed(y);
}

KERNEL(unreleased_for_two_barriers) {
  if (threadIdx.x == 0) cell = 1;
  meet_relaxed();
  if (!planted) release_own();
  read_relaxed(y);
}

KERNEL(unreleased_in_own_block) {
  if (threadIdx.x == 0) cell = 1;
  if (!planted) release_own();
  meet_relaxed();
  y[id()] = cell;
}

KERNEL(one_reader_without_fence) {
  begin();
  y[id()] = cell;
  if (threadIdx.x != 40 || !planted) release_own();
  meet_relaxed();
  if (threadIdx.x == 0) *peer_cell() = 2;
  meet();
}

KERNEL(remote_write_not_released) {
  begin();
  if (threadIdx.x == 0) *peer_cell() = 2;
  planted ? release_own() : release_all();
  meet_relaxed();
  y[id()] = cell;
  meet();
}

KERNEL(remote_read_under_way) {
  begin();
  y[id()] = *peer_cell();
  planted ? release_own() : __threadfence_block();
  meet_relaxed();
  meet_relaxed();
}

KERNEL(remote_write_under_way) {
  begin();
  if (threadIdx.x == 0) *peer_cell() = 2;
  planted ? __threadfence_block() : release_all();
  meet_relaxed();
}

KERNEL(not_started) {
  arrive();
  if (planted && threadIdx.x == 0) *peer_cell() = 1;
  wait();
}

KERNEL(no_last_barrier) {
  begin();
  y[id()] = *peer_cell();
  if (!planted) meet();
}

KERNEL(read_after_last_arrive) {
  begin();
  y[id()] = *peer_cell();
  arrive();
  if (planted) y[id()] += *peer_cell();
  wait();
}

KERNEL(exit_without_wait) {
  begin();
  if (rank() == 0) y[id()] = *peer_cell();
  arrive();
  if (rank() == 0 || !planted) wait();
}

KERNEL(block_skips_barrier) {
  if (blockIdx.x != 3 || !planted) meet();
}

KERNEL(lane_skips_barrier) {
  if (threadIdx.x == 40 && planted) return;
  meet();
}

KERNEL(arrives_twice) {
  if (planted) arrive();
  meet();
}

KERNEL(waits_twice) {
  meet();
  if (planted) wait();
}

KERNEL(unwritten_peer) {
  if (threadIdx.x == 0 && (blockIdx.x != 3 || !planted)) cell = 1;
  meet();
  y[id()] = *peer_cell();
  meet();
}

KERNEL(peer_overrun) {
  begin();
  y[id()] = peer_cell()[planted];
  meet();
}

KERNEL(rank_too_high) {
  begin();
  y[id()] = *in_block(1 + planted, &cell);
  meet();
}

KERNEL(maps_global) {
  begin();
  y[id()] = *in_block(0, planted ? y : &cell);
  meet();
}

KERNEL(peer_as_own) {
  begin();
  const unsigned address = __cvta_generic_to_shared(in_block(rank() ^ planted, &cell));
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(y[id()]) : "r"(address));
  meet();
}
