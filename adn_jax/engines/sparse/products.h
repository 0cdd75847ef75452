// This file multiplies a batch by a matrix.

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
  constexpr int kFewEntries = 4;
  constexpr float kGroupDensity = 0.5;
  static thread_local Entries x;
  static thread_local Scratch<float> tiles, groups, products;
  // Rows a power of two apart would compete for one place in the cache.
  const int64_t units = matrix.columns, stride = round_up(units, kTile) + kLanes;
  const int64_t examples = batch.values.rows;
  // A short matrix is cheap to pack again, and then a small block keeps its products in cache.
  const int64_t block = round_up(std::clamp<int64_t>(matrix.rows, 6 * kGroup, 32 * kGroup), kGroup);
  float* y = products.take(round_up(std::min(block, examples), kGroup) * stride);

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
  for (int64_t first = 0; first < examples; first += block) {
    x.list(batch, first, std::min(block, examples - first), matrix.rows, batch.is_dense());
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

// Adds the part of a product that comes from one block of the matrix, which stays in registers.
// `inputs` is [example, row of the block].
inline void multiply_block(const float* block, int64_t block_stride, const float* inputs,
                           int64_t examples, float* y, int64_t stride) {
  Lanes weights[kGroup * kSums];
#pragma GCC unroll 24
  for (int s = 0; s < kGroup * kSums; ++s)
    weights[s] = *reinterpret_cast<const Unaligned*>(block + s / kSums * block_stride + s % kSums * kLanes);
  for (int64_t e = 0; e < examples; ++e) {
    Lanes sums[kSums];
#pragma GCC unroll 4
    for (int s = 0; s < kSums; ++s) sums[s] = lanes(y + e * stride)[s];
#pragma GCC unroll 24
    for (int s = 0; s < kGroup * kSums; ++s)
      sums[s % kSums] += inputs[e * kGroup + s / kSums] * weights[s];
#pragma GCC unroll 4
    for (int s = 0; s < kSums; ++s) lanes(y + e * stride)[s] = sums[s];
  }
}

// For a few dense examples, packing the matrix would cost as much as the product. So this reads it
// once, in order, from where it lies.
inline void multiply_unpacked(const Array& x, const Array& matrix, const Array& product) {
  constexpr int kWidth = kSums * kLanes;
  static thread_local Scratch<float> groups, edges, products;
  const int64_t units = matrix.columns, stride = round_up(units, kWidth) + kLanes;
  float* y = products.filled(x.rows * stride, 0.0f);
  for (int64_t first = 0; first < matrix.rows; first += kGroup) {
    const int64_t rows = std::min<int64_t>(kGroup, matrix.rows - first);
    float* inputs = groups.filled(x.rows * kGroup, 0.0f);
    for (int64_t e = 0; e < x.rows; ++e) std::copy_n(x.row(e) + first, rows, inputs + e * kGroup);
    for (int64_t column = 0; column < units; column += kWidth) {
      const int64_t width = std::min<int64_t>(kWidth, units - column);
      if (rows == kGroup && width == kWidth) {
        multiply_block(matrix.row(first) + column, units, inputs, x.rows, y + column, stride);
        continue;
      }
      float* edge = edges.filled(kGroup * kWidth, 0.0f);
      for (int64_t i = 0; i < rows; ++i) std::copy_n(matrix.row(first + i) + column, width, edge + i * kWidth);
      multiply_block(edge, kWidth, inputs, x.rows, y + column, stride);
    }
  }
  for (int64_t e = 0; e < x.rows; ++e) std::copy_n(y + e * stride, units, product.row(e));
}
