// Random numbers, as a pure function of a key and a counter.

/// philox: One of the four words of Philox4x32-10 (Salmon et al., 2011).
__device__ inline u64 philox(u64 key, u64 counter, u64 word) {
  u32 k0 = key, k1 = key >> 32;
  u32 a = counter, b = counter >> 32, c = 0, d = 0;
#pragma unroll
  for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
    const u64 first = u64(0xD2511F53) * a, second = u64(0xCD9E8D57) * c;
    a = u32(second >> 32) ^ b ^ k0;
    b = second;
    c = u32(first >> 32) ^ d ^ k1;
    d = first;
  }
  return word & 2 ? (word & 1 ? d : c) : (word & 1 ? b : a);
}
