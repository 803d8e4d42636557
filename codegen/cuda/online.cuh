// Accumulators that keep more than their result, and so take one pass. Each starts as empty(),
// takes vectors with take(), and merges with another.

/// decay: exp(x) for x <= 0, as a term of a sum that holds exp(0).
__device__ inline float decay(float x) {
  // Rounding the product costs a relative error of |x| ulps, and |x| exp(x) is below 1.
  return power_of_two(x * 0x1.715476p0f);
}

/// Exponentials: The sum of exp(x - max(x)), over at least one element.
struct alignas(8) Exponentials {
  float top;  // Never minus infinity, which cannot be subtracted from itself.
  float sum;

  __device__ static Exponentials empty() { return {-0x1.fffffep127f, 0}; }
  template <int kSize>
  __device__ void take(Vector<float, kSize> x) {
    const float before = top;
#pragma unroll
    for (int e = 0; e < kSize; ++e) top = maximum(top, x[e]);
    float more = decay(x[0] - top);
#pragma unroll
    for (int e = 1; e < kSize; ++e) more += decay(x[e] - top);
    sum = fma(sum, decay(before - top), more);
  }
  __device__ static Exponentials merge(Exponentials a, Exponentials b) {
    const float top = maximum(a.top, b.top);
    return {top, a.sum * exp(a.top - top) + b.sum * exp(b.top - top)};
  }
  // The sum is 0 only if every element, and so the maximum, is minus infinity.
  __device__ float result() const { return sum == 0 ? __uint_as_float(0x7fc00000) : sum; }
};

/// Mean: Exact for equal elements, whose sum may round or overflow.
template <typename T>
struct Mean {
  T sum;
  // Both pass over a NaN, which the sum keeps.
  T least;
  T greatest;

  __device__ static Mean empty() {
    const T infinity = __uint_as_float(0x7f800000);
    return {0, infinity, -infinity};
  }
  template <int kSize>
  __device__ void take(Vector<T, kSize> x) {
#pragma unroll
    for (int e = 0; e < kSize; ++e) *this = merge(*this, {x[e], x[e], x[e]});
  }
  __device__ static Mean merge(Mean a, Mean b) {
    return {a.sum + b.sum, fmin(a.least, b.least), fmax(a.greatest, b.greatest)};
  }
  __device__ T result(Index count) const {
    return least == greatest && sum == sum ? greatest + T(0) : sum / T(count);
  }
};

/// Moments: A mean and the sum of (x - mean)^2, by the updates of Welford and of Chan et al.
struct Moments {
  float count;
  // The mean is pivot + offset. The pivot is an element, so a large mean costs no precision.
  float pivot;
  float offset;
  float squares;
  float sum;  // For a mean that is not finite.

  __device__ static Moments empty() { return {}; }
  template <int kSize>
  __device__ void take(Vector<float, kSize> x) {
    Moments more{kSize, x[0], 0, 0, x[0]};
#pragma unroll
    for (int e = 1; e < kSize; ++e) {
      more.offset += x[e] - x[0];
      more.sum += x[e];
    }
    more.offset *= 1.0f / kSize;
#pragma unroll
    for (int e = 0; e < kSize; ++e) {
      const float centred = x[e] - x[0] - more.offset;
      more.squares = fma(centred, centred, more.squares);
    }
    *this = merge(*this, more);
  }
  // The columns of a band have the same count, and so share its reciprocal.
  __device__ void take(Vector<float, 1> x) {
    if (count == 0) pivot = x[0];
    const float distance = x[0] - pivot - offset;
    const float shift = distance * __fdividef(1, count + 1);
    squares = fma(distance * count, shift, squares);
    count += 1;
    offset += shift;
    sum += x[0];
  }

  __device__ static Moments merge(Moments a, Moments b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const float count = a.count + b.count;
    const float distance = (b.pivot - a.pivot) + (b.offset - a.offset);
    const float shift = distance * __fdividef(b.count, count);
    return {count, a.pivot, a.offset + shift, fma(distance * a.count, shift, a.squares + b.squares),
            a.sum + b.sum};
  }
  __device__ float result() const {
    const float mean = pivot + offset;
    return mean - mean == 0 ? mean : sum / count;
  }
};
