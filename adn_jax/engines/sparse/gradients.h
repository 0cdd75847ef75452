// This file computes a product's gradients from a sparse batch `x` and a sparse gradient `delta`.
// Both functions write the gradient of x's values into `back`, unless that has no columns.

#pragma once

#include "batches.h"

// Adds gradients to Adam's moments. An entry's gradient must be complete, since it is squared.
struct Moments {
  Array m, v, free;
  float m_gain, v_gain;
  double squares = 0;  // Clipping needs this sum of squared gradients.

  struct Row {
    float *m, *v;
    const uint8_t* free;
    float m_gain, v_gain;

    // Returns the square of what was added.
    float add(int32_t column, float whole) const {
      const float gradient = free[column] * whole;
      m[column] += m_gain * gradient;
      v[column] += v_gain * gradient * gradient;
      return gradient * gradient;
    }
  };

  Row row(int64_t i) const { return {m.row(i), v.row(i), free.row<uint8_t>(i), m_gain, v_gain}; }
};

// Visits each pair of an input and an output, row by row of the matrix. This suits small batches.
inline void gradients_by_pairs(const Sparse& x, const Sparse& delta, const Array& matrix,
                               Moments& moments, const Array& back) {
  struct Input { int32_t example, slot; };
  static thread_local Scratch<Input> sorted;
  static thread_local Scratch<int32_t> counts;
  static thread_local Scratch<float> sums;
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

  float* gradient = sums.filled(matrix.columns, 0.0f);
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
    const Moments::Row row = moments.row(i);
    float squares = 0;
    for (const Input* input = inputs + start; input < inputs + ends[i]; ++input)
      for (int32_t j = 0; j < k; ++j) {
        const int32_t column = delta.unit(input->example, j);
        squares += row.add(column, std::exchange(gradient[column], 0.0f));
      }
    moments.squares += squares;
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
                                 Moments& moments, const Array& back) {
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
  for (int32_t i = 0; i < x.num_used; ++i) {
    const Moments::Row row = moments.row(x.used[i]);
    float squares = 0;
    for (int32_t j = 0; j < delta.num_used; ++j)
      squares += row.add(delta.used[j], gradient[i * row_step + j * column_step]);
    moments.squares += squares;
  }
}
