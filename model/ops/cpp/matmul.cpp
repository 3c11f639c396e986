// Matrix products in bfloat16, for processors that multiply pairs of them but have no AMX.
// A thread copies a panel of b's columns into its own cache, and streams the rows of a past it. Each
// sum is taken in one order, in fp32, so a row's result depends on neither the threads nor the batch.
#include <omp.h>

#include "vectors.h"

#ifdef __AVX512BF16__
namespace {

constexpr int TILE_ROWS = 6, VECTORS = 4, PANEL = VECTORS * LANES;  // 24 sums, in 32 registers
constexpr int MAX_DEPTH = 2048;  // a panel this deep takes a quarter of a 1 MB cache

using Half = std::uint16_t;
typedef short halves __attribute__((vector_size(4 * LANES)));

inline __mmask32 first_of_32(int64_t count) { return count >= 32 ? ~0u : count > 0 ? (1u << count) - 1 : 0; }
inline __m512i load(const Half* from, int64_t count) { return _mm512_maskz_loadu_epi16(first_of_32(count), from); }

// In a panel, row k holds terms 2k and 2k + 1 of each column in one word, and zeros past b's edges.
void pack_columns(const Half* b, int64_t stride, int depth, int columns, lanes* panel) {
  for (int v = 0; v < VECTORS; v++)
    for (int k = 0; k < depth; k += 2 * LANES) {
      lanes square[LANES];
      for (int j = 0; j < LANES; j++) {
        const Half* column = b + (v * LANES + j) * stride + k;
        __builtin_prefetch(column + LANES * stride, 0, 2);
        square[j] = (lanes)load(column, v * LANES + j < columns ? depth - k : 0);
      }
      transpose_square<LANES, indices>(square);
      for (int j = 0; j < LANES; j++) panel[(k / 2 + j) * VECTORS + v] = square[j];
    }
}

void pack_rows(const Half* b, int64_t stride, int depth, int columns, lanes* panel) {
  halves low, high;
  for (int j = 0; j < 2 * LANES; j++) low[j] = j / 2 + j % 2 * 2 * LANES, high[j] = low[j] + LANES;
  for (int k = 0; k < depth; k += 2)
    for (int j = 0; j < PANEL; j += 2 * LANES) {
      const Half* row = b + k * stride + j;
      __builtin_prefetch(row + 32 * stride, 0, 2), __builtin_prefetch(row + 33 * stride, 0, 2);
      halves even = (halves)load(row, columns - j), odd = (halves)load(row + stride, k + 1 < depth ? columns - j : 0);
      *panel++ = (lanes)__builtin_shuffle(even, odd, low);
      *panel++ = (lanes)__builtin_shuffle(even, odd, high);
    }
}

// Adds the product of some rows of a and a panel to `start`, whose rows lie `step` vectors apart.
inline void tile(const Half* a, int64_t stride, int rows, int depth, const lanes* panel, const lanes* start,
                 int step, lanes* result) {
  lanes sum[TILE_ROWS][VECTORS];
  const Half* row[TILE_ROWS];
#pragma GCC unroll 6
  for (int i = 0; i < TILE_ROWS; i++) {
    row[i] = a + std::min(i, rows - 1) * stride;
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++) sum[i][v] = start[i * step + v];
  }
  auto add = [&](int k, size_t bytes) __attribute__((always_inline)) {
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
      int pair = 0;
      std::memcpy(&pair, row[i] + k, bytes);
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; v++) sum[i][v] = add_pairs(sum[i][v], (lanes)(pair + indices{}), panel[v]);
    }
    panel += VECTORS;
  };
  int k = 0;
  for (; k + 32 <= depth; k += 32) {
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) __builtin_prefetch(row[i] + TILE_ROWS * stride + k, 0, 2);
#pragma GCC unroll 1
    for (int j = k; j < k + 32; j += 2) add(j, 4);
  }
  for (; k + 2 <= depth; k += 2) add(k, 4);
  if (k < depth) add(k, 2);
#pragma GCC unroll 24
  for (int i = 0; i < TILE_ROWS * VECTORS; i++) result[i] = sum[i / VECTORS][i % VECTORS];
}

inline void store(const lanes* sums, int rows, int columns, Half* c, int64_t stride) {
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < PANEL; j += 2 * LANES) {
      const float* sum = (const float*)sums + i * PANEL + j;
      _mm512_mask_storeu_epi16(c + i * stride + j, first_of_32(columns - j), (__m512i)to_pairs(sum, sum + LANES));
    }
}

}  // namespace

// c [rows, columns] = a [rows, depth] b + bias. Term k of b's column j is b[k * down + j * along], and
// one of those two is 1. The bias may be null.
extern "C" void matmul(int64_t rows, const Half* a, const Half* b, const bfloat16* bias, Half* c, int64_t depth,
                       int64_t columns, int64_t a_stride, int64_t down, int64_t along, int64_t c_stride) {
  const int64_t panels = (columns + PANEL - 1) / PANEL, tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
  const int64_t bands = std::min(tiles, (4 * omp_get_max_threads() + panels - 1) / panels);
  const int64_t parts = (depth + MAX_DEPTH - 1) / MAX_DEPTH, part_depth = ((depth + parts - 1) / parts + 31) / 32 * 32;
#pragma omp parallel
  {
    thread_local std::vector<Line> packed(MAX_DEPTH / 2 * VECTORS), partial;
    partial.resize(TILE_ROWS * VECTORS * (parts > 1 ? tiles / bands + 1 : 1));
    lanes* panel = (lanes*)packed.data();
#pragma omp for schedule(dynamic)
    for (int64_t task = 0; task < panels * bands; task++) {
      const int64_t column = task % panels * PANEL, width = std::min<int64_t>(PANEL, columns - column);
      const int64_t band = task / panels, top = tiles * band / bands * TILE_ROWS;
      const int64_t bottom = std::min(rows, tiles * (band + 1) / bands * TILE_ROWS);
      lanes start[VECTORS] = {};
      for (int j = 0; bias && j < width; j++) start[j / LANES][j % LANES] = bias[column + j];
      for (int64_t first = 0; first < depth; first += part_depth) {
        const int count = std::min(part_depth, depth - first);
        const Half* corner = b + first * down + column * along;
        if (down == 1) pack_columns(corner, along, count, width, panel);
        else pack_rows(corner, down, count, width, panel);
        for (int64_t row = top; row < bottom; row += TILE_ROWS) {
          const int height = std::min<int64_t>(TILE_ROWS, bottom - row);
          lanes* sums = (lanes*)partial.data() + (parts > 1) * (row - top) * VECTORS;
          Half* corner = c + row * c_stride + column;
          const bool is_last = first + count == depth;
          for (int i = 0; is_last && i < 2 * height; i++) __builtin_prefetch(corner + i / 2 * c_stride + i % 2 * 32, 1);
          tile(a + row * a_stride + first, a_stride, height, count, panel, first ? sums : start, first ? VECTORS : 0, sums);
          if (is_last) store(sums, height, width, corner, c_stride);
        }
      }
    }
  }
}
#endif

// to [columns, rows] = the transpose of from [rows, columns], whose rows lie `stride` apart.
extern "C" void transpose(int64_t rows, const scalar* from, scalar* to, int64_t columns, int64_t stride) {
  constexpr int SIDE = 4 * LANES / sizeof(scalar);  // of a square, whose rows are one vector each
  using whole = std::conditional_t<sizeof(scalar) == 2, short, int>;
  typedef whole line __attribute__((vector_size(4 * LANES)));
#pragma omp parallel for
  for (int64_t band = 0; band < rows; band += 4 * SIDE)
    for (int64_t j = 0; j < columns; j += SIDE)
      for (int64_t i = band; i < std::min(rows, band + 4 * SIDE); i += SIDE) {
        if (i + SIDE > rows || j + SIDE > columns) {
          for (int64_t a = i; a < std::min(rows, i + SIDE); a++)
            for (int64_t b = j; b < std::min(columns, j + SIDE); b++) to[b * rows + a] = from[a * stride + b];
          continue;
        }
        line square[SIDE];
        for (int k = 0; k < SIDE; k++) std::memcpy(square + k, from + (i + k) * stride + j, sizeof(line));
        transpose_square<SIDE, line>(square);
        for (int k = 0; k < SIDE; k++) std::memcpy(to + (j + k) * rows + i, square + k, sizeof(line));
      }
}

#ifdef __AVX512BF16__
// c [rows, columns] = keep * c + the transpose of a [depth, rows], times b [depth, columns].
// It takes a band of c at a time, whose part of a stays in cache once it is transposed.
extern "C" void add_product(int64_t rows, scalar* c, const scalar* a, const Half* b, int64_t depth, int64_t columns,
                            int64_t a_stride, int64_t keep) {
  constexpr int64_t BAND = 768;
  std::vector<scalar> band(BAND * depth), product(BAND * columns);
  for (int64_t top = 0; top < rows; top += BAND) {
    const int64_t height = std::min(BAND, rows - top);
    scalar* own = c + top * columns;
    transpose(depth, a + top, band.data(), height, a_stride);
    matmul(height, (Half*)band.data(), b, nullptr, (Half*)(keep ? product.data() : own), depth, columns, depth, columns, 1, columns);
#pragma omp parallel for simd
    for (int64_t at = 0; at < keep * height * columns; at++) own[at] = own[at] + product[at];
  }
}
#endif
