// Maths functions that take the place of CUDA's. The compiler puts the short forms only where their
// error cannot show.

/// power_of_two: Within 2 ulps. A subnormal result is flushed to zero.
__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// short_exp: Within 2^-17 of its value. As a square, it can be subnormal.
__device__ inline float short_exp(float x) {
  const float root = power_of_two(x * 0x1.715476p-1f);
  return root * root;
}

/// short_logistic: Within 2^-17 of its value. As a quarter of a reciprocal, it can be subnormal.
__device__ inline float short_logistic(float x) {
  float quarter = power_of_two(fma(x, -0x1.715476p0f, -2.0f)) + 0.25f;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(quarter));
  return quarter * 0.25f;
}

/// one_plus_erf: Within 2^-22, as 1 + erff(x) is, in less than half the instructions.
__device__ inline float one_plus_erf(float x) {
  // A minimax fit of log2(erfc(a)) / a, weighted by erfc(a) * a. It falls for all a > 0.
  const float a = fabsf(x);
  float p = fma(a, -4.5360877e-05f, 0.00044552382f);
  p = fma(p, a, -0.0014894867f);
  p = fma(p, a, -0.0007745671f);
  p = fma(p, a, 0.028253635f);
  p = fma(p, a, -0.14848159f);
  p = fma(p, a, -0.9184164f);
  p = fma(p, a, -1.6279086f);
  const float tail = power_of_two(p * a);
  return x > 0 ? 2 - tail : tail;
}

/// sine_of_large: sin(x + quarters * pi / 2) for x >= 2^16, by the reduction of Payne and Hanek.
__device__ inline float sine_of_large(float x, u64 quarters) {
  // 2^256 / pi, from its lowest word. Only 96 of its bits matter to x / pi modulo 2.
  constexpr u64 k0 = 0xff28b1d5ef5de2b0, k1 = 0x6db14acc9e21c820, k2 = 0xfe13abe8fa9a6ee0,
                k3 = 0x517cc1b727220a94;
  const u32 bits = __float_as_uint(x), skipped = 311 - (bits >> 23), shift = skipped % 64;
  const u64 a = skipped < 64 ? k0 : (skipped < 128 ? k1 : k2);
  const u64 b = skipped < 64 ? k1 : (skipped < 128 ? k2 : k3);
  const u64 c = skipped < 64 ? k2 : (skipped < 128 ? k3 : 0);
  const u64 low = a >> shift | b << 1 << (63 - shift), high = b >> shift | c << 1 << (63 - shift);
  const u64 digits = (bits & 0x7fffff) | 0x800000;
  // Half turns, with 63 bits after the point.
  const u64 turns =
      (digits * high << 32) + digits * (low >> 32) + (digits * u32(low) >> 32) + (quarters << 62);
  const double angle = double(i64(turns << 1)) * 0x1.921fb54442d18p-63;
  double series = 1;
  for (int n = 13; n > 1; n -= 2) series = fma(series * angle * angle, -1.0 / (n * (n - 1)), 1.0);
  const float sine = float(series * angle) + (x - x);
  return i64(turns + (u64(1) << 62)) < 0 ? -sine : sine;
}

/// sin: From 105,615 on, CUDA's own would use an array in local memory.
template <typename T>
__device__ inline T sin(T x) {
  if constexpr (sizeof(T) == 4) {
    if (fabsf(x) >= 105615.0f) return copysignf(1, x) * sine_of_large(fabsf(x), 0);
  }
  return ::sin(x);
}

/// cos:
template <typename T>
__device__ inline T cos(T x) {
  if constexpr (sizeof(T) == 4) {
    if (fabsf(x) >= 105615.0f) return sine_of_large(fabsf(x), 1);
  }
  return ::cos(x);
}
