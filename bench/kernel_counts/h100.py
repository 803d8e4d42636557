"""The GPU that the counts are for: an H100 SXM."""

ARCH = "sm_90"
WARP_SIZE = 32
SECTOR_BYTES = 32
MULTIPROCESSORS = 132
L2_BYTES = 50 << 20
CLUSTER_BLOCKS = 8  # More are not portable.

# Of one multiprocessor.
RESIDENT_WARPS = 64
RESIDENT_BLOCKS = 32
REGISTER_BYTES = 256 << 10
# Shared memory is carved out of the L1 cache, and the driver takes some of it for each block.
L1_BYTES = 256 << 10
SHARED_BYTES = 228 << 10
RESERVED_SHARED_BYTES = 1 << 10
# Each scheduler has its own registers, and a thread gets them eight at a time.
SCHEDULERS = 4
REGISTER_UNIT = 8
