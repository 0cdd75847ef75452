// These are the sparse engine's heavy operations for CPUs. portable.py defines what each computes.
// Arrays come in the order that native.py passes them. Those that change in place come first.

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "lazy.h"
#include "products.h"
#include "takers.h"
#include "tied.h"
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

void begin_step(const Array* in, const Array* out) {
  const Array *weights = in + 6, &places = in[10], &pulled = in[11];
  const Skipped skipped(in);
  const Adam adam = *in[12].row<Adam>();
  const int64_t rows = weights->rows;
  static thread_local Scratch<uint8_t> flags;
  uint8_t* is_due = flags.filled(rows, places.columns == 0);
  for (int64_t i = 0; i < pulled.columns; ++i) is_due[i] |= pulled.row<uint8_t>()[i];
  for (int64_t j = 0; j < places.rows * places.columns; ++j) is_due[places.row<int32_t>()[j]] = true;
  skipped.before_step(rows, adam);
  for (int64_t i = 0; i < rows; ++i)
    if (is_due[i]) skipped.catch_up(weights, i, adam.epsilon);
  skipped.after_step(rows, adam);
}

void settle(const Array* in, const Array* out) {
  const Array* weights = in + 6;
  for (int64_t i = 0; i < weights->rows; ++i) Skipped(in).catch_up(weights, i, in[10].row()[0]);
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
  IntoMoments moments(in, in[11]);
  gradients({in[7], in[8]}, {in[9], in[10]}, in[2], moments, out[2]);
  moments.finish();
  out[3].row()[0] = moments.squares;
}

void integrate(const Array* in, const Array* out) {
  IntoIntegral integral(in, *in[9].row<Adam>());
  gradients({in[5], in[6]}, {in[7], in[8]}, in[1], integral, {});
}

}  // namespace

KERNEL(product)
KERNEL(dense_product)
KERNEL(winners)
KERNEL(winners_of_product)
KERNEL(use_huge_pages)
KERNEL(begin_step)
KERNEL(settle)
KERNEL(dense_step)
KERNEL(backward)
KERNEL(integrate)
KERNEL(tie)
KERNEL(tied_step)
KERNEL(untie)
