// What the C++ kernels share. reference.py defines their operations, and cpu.py builds them.
// No torch headers, so they compile in seconds, with g++: once for each SCALAR, float or bfloat16.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>
#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

using std::int64_t;
using std::uint32_t;

namespace {

template <class To, class From> inline To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct bfloat16 {
  std::uint16_t bits;
  operator float() const { return bits_as<float>(uint32_t(bits) << 16); }
  void operator=(float value) {  // to nearest, ties to even
    uint32_t all = bits_as<uint32_t>(value);
    bits = value != value ? 0x7fc0 : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
};
using scalar = SCALAR;

// libm's exp and erf do not vectorise without -ffast-math, which would hide NaNs from the trainer.
inline float fast_exp(float x) {  // for x <= 0 or thereabouts; relative error 2e-7
  float clamped = x < -60.f ? -60.f : x;
  float shifted = clamped * 1.44269504f + 12582912.f;  // its low bits are round(x / ln 2)
  float n = shifted - 12582912.f;
  float r = clamped - n * 0.693359375f + n * 2.12194440e-4f;
  float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
  // Far tails become 0: denormal numbers would slow every product that follows a hundredfold.
  return x < -60.f ? 0 : series * bits_as<float>((bits_as<uint32_t>(shifted) + 127) << 23);
}

inline uint32_t mix(uint32_t x) {  // MurmurHash3's finaliser
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

struct Dropout {  // one row's mask: 0, or 1 / (1 - p)
  uint32_t key, threshold;
  float scale;
  Dropout(double p, int64_t seed, int64_t row)
      : key(mix(mix(seed) + row)), threshold(p * (1 << 24)), scale(1 / (1 - p)) {}
  float operator[](int column) const { return mix(key ^ column * 0x9e3779b9u) >> 8 >= threshold ? scale : 0; }
  void apply(float* row, int columns) const {
#pragma omp simd
    for (int j = 0; j < columns; j++) row[j] *= (*this)[j];
  }
};

template <class T> inline float row_max(const T* x, int n) {
  float best = -INFINITY;
#pragma omp simd reduction(max : best)
  for (int j = 0; j < n; j++) best = best > float(x[j]) ? best : float(x[j]);
  return best;
}

#ifdef __AVX512F__
constexpr int LANES = 16, TILE_VECTORS = 4;
#else
constexpr int LANES = 8, TILE_VECTORS = 2;
#endif
typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int indices __attribute__((vector_size(4 * LANES)));
inline int padded(int n) { return (n + LANES - 1) / LANES * LANES; }

// Transposes a square, whose rows are one vector each, by log2(SIDE) perfect shuffles.
template <int SIDE, class Indices, class Row> inline void transpose_square(Row* square) {
  Indices low, high;
#pragma GCC unroll 32
  for (int k = 0; k < SIDE; k++) low[k] = k / 2 + k % 2 * SIDE, high[k] = low[k] + SIDE / 2;
  Row next[SIDE];
#pragma GCC unroll 5
  for (int done = 1; done < SIDE; done *= 2) {
#pragma GCC unroll 32
    for (int k = 0; k < SIDE; k++) next[k] = __builtin_shuffle(square[k / 2], square[k / 2 + SIDE / 2], k % 2 ? high : low);
#pragma GCC unroll 32
    for (int k = 0; k < SIDE; k++) square[k] = next[k];
  }
}

struct alignas(4 * LANES) Line {  // a load that straddles two cache lines costs double
  float values[LANES];
};

#ifdef __AVX512BF16__
inline lanes add_pairs(lanes sum, lanes a, lanes b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
inline lanes to_pairs(const float* first, const float* second) {  // in order: first, then second
  return (lanes)_mm512_cvtne2ps_pbh(_mm512_loadu_ps(second), _mm512_loadu_ps(first));
}
#endif

}  // namespace
