// Attention over packed sequences, a head of a sequence at a time.
#include "vectors.h"
#ifdef __AMX_BF16__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace {

// A matrix padded with zeros to whole vectors, so that products need no edge cases.
struct Matrix {
  std::vector<Line> values;
  float* start;  // in `values`, or in those of the matrix that this is a part of
  int rows, columns, stride;
  void resize(int n, int m) {
    rows = padded(n), columns = padded(m);
    stride = columns + LANES;  // a power of two would map a column onto few cache sets
    values.resize(std::max(values.size(), size_t(rows) * stride / LANES));
    start = (float*)values.data();
  }
  float* operator[](int row) { return start + row * stride; }
  Matrix some_rows(int first, int n) { return {{}, (*this)[first], padded(n), columns, stride}; }
  Matrix some_columns(int first, int m) { return {{}, start + first, rows, padded(m), stride}; }
  void load(const scalar* from, int64_t step, int n, int m) {
    resize(n, m);
    for (int i = 0; i < n; i++) {
      float* row = (*this)[i];
      for (int j = 0; j < m; j += 32) __builtin_prefetch(from + (i + 8) * step + j);  // rows lie far apart
#pragma omp simd
      for (int j = 0; j < m; j++) row[j] = from[i * step + j];
      std::fill(row + m, row + columns, 0.f);
    }
    std::fill_n((*this)[n], (rows - n) * stride, 0.f);
  }
  void store(scalar* to, int64_t step, int n, int m) {
    for (int i = 0; i < n; i++) {
      const float* row = (*this)[i];
#pragma omp simd
      for (int j = 0; j < m; j++) to[i * step + j] = row[j];
    }
  }
  void clear(int n, int m) {
    resize(n, m);
    std::fill_n((*this)[0], rows * stride, 0.f);
  }
  void add(Matrix& from, int first_row, int n) {
    for (int i = 0; i < n; i++) {
      float *row = (*this)[first_row + i], *more = from[i];
#pragma omp simd
      for (int j = 0; j < columns; j++) row[j] += more[j];
    }
  }
  Matrix& transpose(Matrix& from) {
    resize(from.columns, from.rows);
    for (int i = 0; i < from.rows; i += LANES)
      for (int j = 0; j < from.columns; j += LANES) {
        lanes square[LANES];
        for (int k = 0; k < LANES; k++) square[k] = *(lanes*)(from[i + k] + j);
        transpose_square<LANES, indices>(square);
        for (int k = 0; k < LANES; k++) *(lanes*)((*this)[j + k] + i) = square[k];
      }
    return *this;
  }
};

// Where the processor multiplies pairs of bfloat16, at twice the speed, each 32-bit word of an
// operand holds two neighbours along the summed dimension.
#ifdef __AVX512BF16__
constexpr bool PAIRED = sizeof(scalar) == 2;

Matrix& paired(Matrix& from, Matrix& to, bool along_rows) {
  to.resize(from.rows, from.columns);
  typedef short halves __attribute__((vector_size(4 * LANES)));
  halves alternate;
  for (int k = 0; k < 2 * LANES; k++) alternate[k] = k / 2 + k % 2 * LANES;
  for (int i = 0; i < from.rows; i += along_rows ? 1 : 2)
    for (int j = 0; j < from.columns; j += along_rows ? 2 * LANES : LANES)
      if (along_rows) *(lanes*)(to[i] + j / 2) = to_pairs(from[i] + j, from[i] + j + LANES);
      else *(lanes*)(to[i / 2] + j) = (lanes)__builtin_shuffle((halves)to_pairs(from[i] + j, from[i + 1] + j), alternate);
  return to;
}
#else
constexpr bool PAIRED = false;
inline lanes add_pairs(lanes sum, lanes, lanes) { return sum; }
inline Matrix& paired(Matrix& from, Matrix&, bool) { return from; }
#endif

constexpr int DEPTH = 128;  // so many rows of b, a tile wide, stay in the nearest cache

template <int VECTORS>  // four rows of c = a b, held in registers, for the DEPTH terms from `first`
inline void tile(const float* a, int down, int along, Matrix& b, Matrix& c, int row, int column, int first) {
  lanes sum[4][VECTORS] = {};
  for (int k = first, last = std::min(first + DEPTH, b.rows / (1 + PAIRED)); k < last; k++)
    for (int i = 0; i < 4; i++) {
      lanes left = (lanes)(bits_as<int>(a[(row + i) * down + k * along]) + indices{});
      for (int v = 0; v < VECTORS; v++) {
        lanes right = ((lanes*)(b[k] + column))[v];
        sum[i][v] = PAIRED ? add_pairs(sum[i][v], left, right) : sum[i][v] + left * right;
      }
    }
  for (int i = 0; i < 4; i++)
    for (int v = 0; v < VECTORS; v++) {
      lanes& total = ((lanes*)(c[row + i] + column))[v];
      total = first ? total + sum[i][v] : sum[i][v];
    }
}

// Intel's AMX multiplies the same pairs in whole squares, several times as fast again.
#if defined(__AMX_BF16__) && defined(__AVX512BF16__) && defined(__linux__)
constexpr int ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18;  // Linux must be asked first
const bool AMX = PAIRED && syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0;

// Registers 0 to 3 hold squares of c. 4 holds sixteen rows of eight pairs of a, and 5 and 6 of b.
const struct alignas(64) {
  std::uint8_t palette = 1, reserved[15] = {};
  std::uint16_t bytes[16] = {64, 64, 64, 64, 32, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 8, 8};
} REGISTERS;

void multiply_squares(Matrix& a, Matrix& b, Matrix& c) {
  asm volatile("ldtilecfg %0" : : "m"(REGISTERS) : "memory");  // GCC's intrinsics hide what they read
  for (int row = 0; row < c.rows; row += 16)
    for (int column = 0; column < c.columns; column += 64) {
      int squares = (c.columns - column) / 16;
#define EACH(step) step(0, 5) step(1, 6) step(2, 5) step(3, 6)
#define CLEAR(sum, _) _tile_zero(sum);
#define ADD(sum, right) if (sum < squares) { _tile_loadd(right, b[k] + column + 16 * sum, 4 * b.stride); _tile_dpbf16ps(sum, 4, right); }
#define STORE(sum, _) if (sum < squares) _tile_stored(sum, c[row] + column + 16 * sum, 4 * c.stride);
      EACH(CLEAR)
      for (int k = 0; k < b.rows / 2; k += 8) {
        _tile_loadd(4, a[row] + k, 4 * a.stride);
        EACH(ADD)
      }
      EACH(STORE)
    }
  asm volatile("tilerelease" : : : "memory");
}
#else
constexpr bool AMX = false;
inline void multiply_squares(Matrix&, Matrix&, Matrix&) {}
#endif

constexpr bool FIRST_TRANSPOSED = true;

Matrix& multiply(Matrix& first, Matrix&& second, Matrix& c, bool is_transposed = false) {
  thread_local Matrix transposed, first_pairs, second_pairs;
  if (AMX && is_transposed) return multiply(transposed.transpose(first), std::move(second), c);
  Matrix& a = PAIRED ? paired(first, first_pairs, !is_transposed) : first;
  Matrix& b = PAIRED ? paired(second, second_pairs, false) : second;
  c.resize(is_transposed ? a.columns : a.rows, b.columns);
  if (AMX) return multiply_squares(a, b, c), c;
  int down = is_transposed ? 1 : a.stride, along = is_transposed ? a.stride : 1;
  for (int column = 0, vectors; column < c.columns; column += vectors * LANES) {
    int left = (c.columns - column) / LANES;
    vectors = left >= TILE_VECTORS ? TILE_VECTORS : left >= 2 ? 2 : 1;
    auto run = vectors == TILE_VECTORS ? tile<TILE_VECTORS> : vectors == 2 ? tile<2> : tile<1>;
    for (int first = 0; first < b.rows / (1 + PAIRED); first += DEPTH)
      for (int row = 0; row < c.rows; row += 4) run(a[0], down, along, b, c, row, column, first);
  }
  return c;
}

// One head of one sequence, a band of queries at a time, so that memory is linear in its length.
// A band's weights stay in cache, and are recomputed in the backward pass.
struct Head {
  Matrix all_keys, all_values, keys_t, values_t, d_keys, d_values;
  Matrix band_queries, d_output, weights, d_weights, product;  // these are the band's
  int queries, first_key, keys;
  void load(const scalar* qkv, int64_t step, int n, int size) {
    all_keys.load(qkv + size, step, n, size), all_values.load(qkv + 2 * size, step, n, size);
    keys_t.transpose(all_keys);
  }
  void attend(const scalar* qkv, int64_t step, int n, int size, int first_query, int window) {
    int reach = window ? window : n;
    queries = std::min(n - first_query, window && n > 2 * window ? 32 : n > 512 ? 64 : n);
    first_key = std::max(0, first_query - reach) / LANES * LANES;
    keys = std::min(n, first_query + queries + reach) - first_key;
    band_queries.load(qkv + first_query * step, step, queries, size);
    multiply(band_queries, keys_t.some_columns(first_key, keys), weights);
    float scale = 1 / std::sqrt(float(size));
    int columns = weights.columns;
    for (int i = 0; i < queries; i++) {
      float* row = weights[i];
      int own = first_query + i - first_key;
      std::fill(row, row + std::max(0, own - reach), -INFINITY);
      std::fill(row + std::min(keys, own + reach + 1), row + columns, -INFINITY);
      float best = row_max(row, columns), total = 0;
#pragma omp simd reduction(+ : total)
      for (int j = 0; j < columns; j++) total += row[j] = fast_exp((row[j] - best) * scale);
      float inverse = 1 / total;
      for (int j = 0; j < columns; j++) row[j] *= inverse;
    }
  }
};

}  // namespace

extern "C" {

void attention_forward(int64_t sequences, const scalar* qkv, const int* bounds, scalar* output,
                       int64_t heads, int64_t size, double p, int64_t seed, int64_t window) {
#pragma omp parallel
  {
    Head h;
#pragma omp for schedule(dynamic)
    for (int64_t task = 0; task < sequences * heads; task++) {
      int n = bounds[task / heads + 1] - bounds[task / heads];
      int64_t first = bounds[task / heads] * heads + task % heads, step = heads * 3 * size;
      h.load(qkv + first * 3 * size, step, n, size);
      for (int band = 0; band < n; band += h.queries) {
        h.attend(qkv + first * 3 * size, step, n, size, band, window);
        for (int i = 0; p > 0 && i < h.queries; i++)
          Dropout(p, seed, first + (band + i) * heads).apply(h.weights[i], h.weights.columns);
        multiply(h.weights, h.all_values.some_rows(h.first_key, h.keys), h.product)
            .store(output + (first + band * heads) * size, heads * size, h.queries, size);
      }
    }
  }
}

void attention_backward(int64_t sequences, const scalar* grad, const scalar* qkv, const int* bounds,
                        scalar* d_qkv, int64_t heads, int64_t size, double p, int64_t seed,
                        int64_t window) {
#pragma omp parallel
  {
    Head h;
#pragma omp for schedule(dynamic)
    for (int64_t task = 0; task < sequences * heads; task++) {
      int n = bounds[task / heads + 1] - bounds[task / heads];
      int64_t first = bounds[task / heads] * heads + task % heads, step = heads * 3 * size;
      int64_t q = first * 3 * size, k = q + size, v = k + size;
      h.load(qkv + q, step, n, size), h.values_t.transpose(h.all_values);
      h.d_keys.clear(n, size), h.d_values.clear(n, size);
      for (int band = 0; band < n; band += h.queries) {
        h.attend(qkv + q, step, n, size, band, window);
        h.d_output.load(grad + (first + band * heads) * size, heads * size, h.queries, size);
        multiply(h.d_output, h.values_t.some_columns(h.first_key, h.keys), h.d_weights);
        float scale = 1 / std::sqrt(float(size));
        for (int i = 0, columns = h.weights.columns; i < h.queries; i++) {  // d_weights becomes d_scores
          Dropout keep(p, seed, first + (band + i) * heads);
          float *weight = h.weights[i], *d = h.d_weights[i], mean = 0;
          if (p > 0) keep.apply(d, columns);
#pragma omp simd reduction(+ : mean)
          for (int j = 0; j < columns; j++) mean += d[j] * weight[j];
#pragma omp simd
          for (int j = 0; j < columns; j++) d[j] = weight[j] * (d[j] - mean) * scale;
          if (p > 0) keep.apply(weight, columns);
        }
        multiply(h.weights, h.d_output.some_rows(0, h.queries), h.product, FIRST_TRANSPOSED);
        h.d_values.add(h.product, h.first_key, h.keys);
        multiply(h.d_weights, h.band_queries.some_rows(0, h.queries), h.product, FIRST_TRANSPOSED);
        h.d_keys.add(h.product, h.first_key, h.keys);
        multiply(h.d_weights, h.all_keys.some_rows(h.first_key, h.keys), h.product)
            .store(d_qkv + q + band * step, step, h.queries, size);
      }
      h.d_keys.store(d_qkv + k, step, n, size), h.d_values.store(d_qkv + v, step, n, size);
    }
  }
}

}  // extern "C"
