// This file computes a product's gradients from a sparse batch `x` and a sparse gradient `delta`.
// The functions write the gradient of x's values into `back`, unless that has no columns.

#pragma once

#include "batches.h"

// This is the whole gradient of one row of the matrix. No column comes twice.
struct RowGradient {
  int32_t row, size;
  const int32_t* columns;
  const float* values;
  int64_t stride;

  float operator[](int32_t entry) const { return values[entry * stride]; }
};

// This takes the gradient, row by row.
struct Taker {
  virtual void take(RowGradient gradient) = 0;
};

// Visits each pair of an input and an output, row by row of the matrix. This suits small batches.
inline void gradients_by_pairs(const Sparse& x, const Sparse& delta, const Array& matrix,
                               Taker& taker, const Array& back) {
  struct Input { int32_t example, slot; };
  static thread_local Scratch<Input> sorted;
  static thread_local Scratch<int32_t> counts, places;
  static thread_local Scratch<float> sums, entries;
  const int32_t slots = x.values.columns, k = delta.values.columns;
  // Examples past the hinge's margin have no gradient, and are left out.
  auto for_each_input = [&](auto visit) {
    for (int32_t example = 0; example < x.values.rows; ++example) {
      const float* own = delta.values.row(example);
      if (std::all_of(own, own + k, [](float d) { return d == 0; })) continue;
      for (int32_t slot = 0; slot < slots; ++slot)
        if (!x.is_dense() || x.values.row(example)[slot] != 0)
          visit(x.unit(example, slot), Input{example, slot});
    }
  };
  Input* inputs = sorted.take(x.values.rows * slots);
  int32_t* ends = counts.filled(matrix.rows + 1, 0);
  for_each_input([&](int32_t i, Input) { ++ends[i + 1]; });
  for (int64_t i = 0; i < matrix.rows; ++i) ends[i + 1] += ends[i];
  for_each_input([&](int32_t i, Input input) { inputs[ends[i]++] = input; });

  float *gradient = sums.filled(matrix.columns, 0.0f), *values = entries.take(matrix.columns + 1);
  int32_t* columns = places.take(matrix.columns + 1);
  for (int32_t i = 0, start = 0; i < matrix.rows; start = ends[i++]) {
    if (start == ends[i]) continue;
    const float* weights = matrix.row(i);
    for (const Input* input = inputs + start; input < inputs + ends[i]; ++input) {
      const float value = x.values.row(input->example)[input->slot];
      const float* own = delta.values.row(input->example);
      float sum = 0;
      for (int32_t j = 0; j < k; ++j) {
        const int32_t column = delta.unit(input->example, j);
        gradient[column] += value * own[j];
        if (back.columns) sum += weights[column] * own[j];
      }
      if (back.columns) back.row(input->example)[input->slot] = sum;
    }
    int32_t size = 0;
    for (const Input* input = inputs + start; input < inputs + ends[i]; ++input)
      for (int32_t j = 0; j < k; ++j) {
        const int32_t column = columns[size] = delta.unit(input->example, j);
        const float value = values[size] = std::exchange(gradient[column], 0.0f);
        size += value != 0;
      }
    taker.take({i, size, columns, values, 1});
  }
}

// Both take scratch vectors whose length is a multiple of two `Lanes`.
inline void add_multiple(float* sum, float factor, const float* vector, int64_t length) {
  for (int64_t j = 0; j < length / kLanes; j += 2) {
    lanes(sum)[j] += factor * lanes(vector)[j];
    lanes(sum)[j + 1] += factor * lanes(vector)[j + 1];
  }
}

inline float dot(const float* a, const float* b, int64_t length) {
  Lanes sums = {};
  for (int64_t j = 0; j < length / kLanes; j += 2)
    sums += lanes(a)[j] * lanes(b)[j] + lanes(a)[j + 1] * lanes(b)[j + 1];
  return sum_of(sums);
}

// Works on a dense copy of the rows and columns in use, which suits large batches. The copy is
// vectorised along the inputs or along the outputs, whichever takes fewer operations.
inline void gradients_by_vectors(const Entries& x, const Entries& delta, const Array& matrix,
                                 Taker& taker, const Array& back) {
  static thread_local Scratch<float> copy, sums, spread, pulled;
  const bool along_x = int64_t(x.num_used) * delta.size() < int64_t(delta.num_used) * x.size();
  const Entries &along = along_x ? x : delta, &across = along_x ? delta : x;
  const int64_t length = round_up(along.num_used, 2 * kLanes);
  const int64_t row_step = along_x ? 1 : length, column_step = along_x ? length : 1;
  float* gradient = sums.filled(across.num_used * length, 0.0f);
  float* weights = copy.filled(back.columns ? across.num_used * length : 0, 0.0f);
  for (int32_t i = 0; back.columns && i < x.num_used; ++i)
    for (int32_t j = 0; j < delta.num_used; ++j)
      weights[i * row_step + j * column_step] = matrix.row(x.used[i])[delta.used[j]];

  for (int32_t example = 0; example < x.examples; ++example) {
    float *vector = spread.filled(length, 0.0f), *back_of_vector = pulled.filled(length, 0.0f);
    along.spread(example, vector);
    for (int32_t entry = across.starts[example]; entry < across.starts[example + 1]; ++entry) {
      const float value = across.value[entry];
      const int64_t row = across.number[entry] * length;
      add_multiple(gradient + row, value, vector, length);
      if (!back.columns) continue;
      if (along_x) add_multiple(back_of_vector, value, weights + row, length);
      else back.row(example)[x.slot(example, entry)] = dot(weights + row, vector, length);
    }
    if (back.columns && along_x)
      for (int32_t entry = x.starts[example]; entry < x.starts[example + 1]; ++entry)
        back.row(example)[x.slot(example, entry)] = back_of_vector[x.number[entry]];
  }
  for (int32_t i = 0; i < x.num_used; ++i)
    taker.take({x.used[i], delta.num_used, delta.used, gradient + i * row_step, column_step});
}

inline void gradients(const Sparse& x, const Sparse& delta, const Array& matrix, Taker& taker,
                      const Array& back) {
  std::fill_n(back.row(), back.rows * back.columns, 0.0f);
  const double pairs = double(x.values.rows) * x.values.columns * delta.values.columns;
  constexpr double kPairsPerWeight = 0.1;  // With fewer, copying the weights costs too much.
  if (pairs < kPairsPerWeight * matrix.rows * round_up(matrix.columns, 16))
    return gradients_by_pairs(x, delta, matrix, taker, back);
  static thread_local Entries inputs, outputs;
  inputs.list(x, 0, x.values.rows, matrix.rows, x.is_dense());
  outputs.list(delta, 0, x.values.rows, matrix.columns, true);
  gradients_by_vectors(inputs, outputs, matrix, taker, back);
}
