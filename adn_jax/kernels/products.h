// This file multiplies a sparse batch by a matrix.

#pragma once

#include "batches.h"

constexpr int kTile = 64;  // The matrix is processed this many columns at a time.
constexpr int kGroup = 6;  // This many examples read a tile together, if they use most of it.
// Each example has this many vectors of sums, so that a group fills the registers.
constexpr int kSums = kLanes == 16 ? 4 : 2;

// The rows in use are copied side by side, so that they stay in cache.
inline void pack_tile(const Entries& x, const Array& matrix, int64_t first, float* tile) {
  const int64_t width = std::min<int64_t>(kTile, matrix.columns - first);
  if (width < kTile) std::fill_n(tile, x.num_used * kTile, 0.0f);
  for (int32_t number = 0; number < x.num_used; ++number) {
    const float* from = matrix.row(x.used[number]) + first;
    // The next tile is prefetched, since the processor does not foresee jumps between rows.
    for (int j = 0; j < kTile; j += 16) __builtin_prefetch(from + kTile + j, 0, 2);
    if (width == kTile) std::memcpy(tile + number * kTile, from, kTile * sizeof(float));
    else std::copy_n(from, width, tile + number * kTile);
  }
}

inline void multiply_example(const Entries& x, int32_t example, const float* tile, float* y) {
  Lanes sums[kTile / kLanes] = {};
  for (int32_t entry = x.starts[example]; entry < x.starts[example + 1]; ++entry) {
    const Lanes* row = lanes(tile + x.number[entry] * kTile);
#pragma GCC unroll 16
    for (int j = 0; j < kTile / kLanes; ++j) sums[j] += x.value[entry] * row[j];
  }
#pragma GCC unroll 16
  for (int j = 0; j < kTile / kLanes; ++j) lanes(y)[j] = sums[j];
}

// `group` is [row, example], with its zeros written out.
inline void multiply_group(const float* group, int32_t rows, const float* tile, float* y,
                           int64_t stride) {
  for (int column = 0; column < kTile; column += kSums * kLanes) {
    Lanes sums[kGroup * kSums] = {};
    for (int32_t i = 0; i < rows; ++i) {
      const Lanes* row = lanes(tile + i * kTile + column);
#pragma GCC unroll 24
      for (int s = 0; s < kGroup * kSums; ++s)
        sums[s] += group[i * kGroup + s / kSums] * row[s % kSums];
    }
#pragma GCC unroll 24
    for (int s = 0; s < kGroup * kSums; ++s)
      lanes(y + s / kSums * stride + column)[s % kSums] = sums[s];
  }
}

// Multiplies a block of examples at a time, and calls `use(example, its row of the product)`.
template <class Use> void for_each_product(const Sparse& batch, const Array& matrix, Use use) {
  constexpr int kBlock = 32 * kGroup, kFewEntries = 4;
  constexpr float kGroupDensity = 0.5;
  static thread_local Entries x;
  static thread_local Scratch<float> tiles, groups, products;
  // Rows a power of two apart would compete for one place in the cache.
  const int64_t units = matrix.columns, stride = round_up(units, kTile) + kLanes;
  const int64_t examples = batch.values.rows;
  float* y = products.take(round_up(std::min<int64_t>(kBlock, examples), kGroup) * stride);

  if (batch.values.columns <= kFewEntries || units <= kFewEntries) {  // A copy would cost more.
    for (int64_t example = 0; example < examples; ++example) {
      std::fill_n(y, units, 0.0f);
      for (int32_t slot = 0; slot < batch.values.columns; ++slot) {
        const float value = batch.values.row(example)[slot];
        const float* row = matrix.row(batch.unit(example, slot));
        for (int64_t j = 0; j < units; ++j) y[j] += value * row[j];
      }
      use(example, y);
    }
    return;
  }
  for (int64_t first = 0; first < examples; first += kBlock) {
    x.list(batch, first, std::min<int64_t>(kBlock, examples - first), matrix.rows, batch.is_dense());
    const int32_t rows = x.num_used;
    const bool in_groups = x.size() > kGroupDensity * x.examples * rows;
    float* spread = groups.filled(in_groups ? round_up(x.examples, kGroup) * rows : 0, 0.0f);
    for (int32_t e = 0; in_groups && e < x.examples; ++e)
      x.spread(e, spread + (e - e % kGroup) * rows + e % kGroup, kGroup);
    float* tile = tiles.take(rows * kTile);
    for (int64_t column = 0; column < units; column += kTile) {
      pack_tile(x, matrix, column, tile);
      for (int32_t e = 0; e < x.examples; e += in_groups ? kGroup : 1) {
        if (in_groups) multiply_group(spread + e * rows, rows, tile, y + e * stride + column, stride);
        else multiply_example(x, e, tile, y + e * stride + column);
      }
    }
    for (int32_t e = 0; e < x.examples; ++e) use(first + e, y + e * stride);
  }
}
