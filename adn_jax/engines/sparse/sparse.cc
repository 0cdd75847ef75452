// These are the sparse engine's heavy operations for CPUs. portable.py defines what each computes.
// Arrays come in the order that native.py passes them.

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "adam.h"
#include "gradients.h"
#include "products.h"
#include "winners.h"

namespace {

void product(const Array* in, const Array* out) {
  const Array& y = out[0];
  for_each_product({in[0], in[1]}, in[2], [&](int64_t example, const float* row) {
    std::copy_n(row, y.columns, y.row(example));
  });
}

void dense_product(const Array* in, const Array* out) { multiply_unpacked(in[0], in[1], out[0]); }

void winners(const Array* in, const Array* out) {
  const Array &y = in[0], &values = out[0], &places = out[1];
  const Ranking ranking(in[1], in[2], places.columns);
  for (int64_t example = 0; example < y.rows; ++example)
    ranking.winners(example, y.row(example), values.row(example), places.row<int32_t>(example));
}

// Ranks each row while it is in cache, so the whole product is never written out.
void winners_of_product(const Array* in, const Array* out) {
  const Array &values = out[0], &places = out[1];
  const Ranking ranking(in[3], in[4], places.columns);
  for_each_product({in[0], in[1]}, in[2], [&](int64_t example, const float* row) {
    ranking.winners(example, row, values.row(example), places.row<int32_t>(example));
  });
}

// Steps read scattered rows, and on small pages spend much of their time translating addresses.
// This is only advice to Linux: where it is refused, nothing changes.
void use_huge_pages(const Array* in, const Array* out) {
#ifdef __linux__
  constexpr uintptr_t kHugePage = 2 << 20;
  constexpr int kCollapse = 25;  // This is MADV_COLLAPSE, which older headers lack.
  for (const Array* array = out; array < out + 3; ++array) {
    const uintptr_t start = round_up(reinterpret_cast<uintptr_t>(array->row(0)), kHugePage);
    const uintptr_t end = reinterpret_cast<uintptr_t>(array->row(array->rows)) / kHugePage * kHugePage;
    if (start < end) madvise(reinterpret_cast<void*>(start), end - start, kCollapse);
  }
#endif
}

void catch_up(const Array* in, const Array* out) {
  const Array &free = in[3], &factors = in[4], &is_due = in[5];
  const int64_t units = free.columns;
  for (int64_t i = 0; i < free.rows; ++i) {
    if (!is_due.row<uint8_t>()[i]) continue;
    float *__restrict w = out[0].row(i), *__restrict m = out[1].row(i), *__restrict v = out[2].row(i);
    const uint8_t* __restrict is_free = free.row<uint8_t>(i);
    const float keep = factors.row(0)[i], m_scale = factors.row(1)[i], v_scale = factors.row(2)[i];
    const float move = factors.row(3)[i], epsilon = factors.row(4)[i];
#pragma omp simd
    for (int64_t j = 0; j < units; ++j) {
      const float moved = keep * w[j] - move * m[j] / (__builtin_sqrtf(v[j]) + epsilon);
      w[j] = is_free[j] ? moved : w[j];
      m[j] *= m_scale;
      v[j] *= v_scale;
    }
  }
}

// XLA would take a pass over the arrays for each of the four results.
void adam(const Array* in, const Array* out) {
  const int64_t size = in[0].rows * in[0].columns;
  in[5].row<Adam>()->step(size, out[0].row(), out[1].row(), out[2].row(), in[3].row<uint8_t>(), out[3].row());
}

// Computes each row's gradients and updates it while it is in cache, so the weights and moments
// are read and written once.
void dense_step(const Array* in, const Array* out) {
  const Array &free = in[3], &x = in[4], &delta = in[5], &back = out[3];
  const int64_t units = free.columns;
  static thread_local Scratch<const float*> delta_rows;
  static thread_local Scratch<float> values, piece;
  static thread_local Scratch<int32_t> numbers;
  static thread_local Scratch<Lanes> sums;
  const float** deltas = delta_rows.take(x.rows);
  float *inputs = values.take(x.rows), *gradient = piece.take(kPiece);
  int32_t *with_gradient = numbers.take(2 * x.rows), *examples = with_gradient + x.rows, candidates = 0;
  for (int32_t e = 0; e < x.rows; ++e) {  // Examples past the hinge's margin have no gradient.
    with_gradient[candidates] = e;
    candidates += std::any_of(delta.row(e), delta.row(e) + units, [](float d) { return d != 0; });
  }
  std::fill_n(back.row(), back.rows * back.columns, 0.0f);
  for (int64_t i = 0; i < free.rows; ++i) {
    int count = 0;
    for (const int32_t* e = with_gradient; e < with_gradient + candidates; ++e) {
      examples[count] = *e, deltas[count] = delta.row(*e), inputs[count] = x.row(*e)[i];
      count += inputs[count] != 0;
    }
    float* w = out[0].row(i);
    Lanes* backs = sums.filled(count, Lanes{});
    for (int64_t column = 0; column < units; column += kPiece) {
      const int64_t width = std::min<int64_t>(kPiece, units - column);
      if (width == kPiece) piece_gradient(w, deltas, column, inputs, count, gradient, backs);
      for (int64_t j = 0; width < kPiece && j < width; ++j) {
        gradient[j] = 0;
        for (int e = 0; e < count; ++e) {
          gradient[j] += inputs[e] * deltas[e][column + j];
          backs[e][0] += w[column + j] * deltas[e][column + j];
        }
      }
      in[6].row<Adam>()->step(width, w + column, out[1].row(i) + column, out[2].row(i) + column,
                              free.row<uint8_t>(i) + column, gradient);
    }
    for (int e = 0; e < count; ++e) back.row(examples[e])[i] = sum_of(backs[e]);
  }
}

void backward(const Array* in, const Array* out) {
  const Array &matrix = in[0], &free = in[3], &gains = in[8], &back = out[2];
  const Sparse x{in[4], in[5]}, delta{in[6], in[7]};
  Moments moments{out[0], out[1], free, gains.row()[0], gains.row()[1]};
  std::fill_n(back.row(), back.rows * back.columns, 0.0f);
  const double pairs = double(x.values.rows) * x.values.columns * delta.values.columns;
  constexpr double kPairsPerWeight = 0.1;  // With fewer, copying the weights costs too much.
  if (pairs < kPairsPerWeight * matrix.rows * round_up(matrix.columns, 16)) {
    gradients_by_pairs(x, delta, matrix, moments, back);
  } else {
    static thread_local Entries inputs, outputs;
    inputs.list(x, 0, x.values.rows, matrix.rows, x.is_dense());
    outputs.list(delta, 0, x.values.rows, matrix.columns, true);
    gradients_by_vectors(inputs, outputs, matrix, moments, back);
  }
  out[3].row()[0] = moments.squares;
}

}  // namespace

KERNEL(product)
KERNEL(dense_product)
KERNEL(winners)
KERNEL(winners_of_product)
KERNEL(use_huge_pages)
KERNEL(catch_up)
KERNEL(adam)
KERNEL(dense_step)
KERNEL(backward)
