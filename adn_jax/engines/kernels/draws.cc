// These kernels draw the same bits as JAX's default generator, and sort.
// XLA takes long to compile its own versions of both, and on a CPU runs them without SIMD.

#include "common.h"

namespace {

struct Words { uint32_t high, low; };

// This is Threefry-2x32 with 20 rounds, of Salmon et al., "Parallel Random Numbers" (2011).
inline Words threefry(Words key, uint32_t count) {
  constexpr int kRotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t keys[3] = {key.high, key.low, key.high ^ key.low ^ 0x1BD11BDA};
  uint32_t a = keys[0], b = count + keys[1];
#pragma GCC unroll 20
  for (int round = 0; round < 20; ++round) {
    a += b;
    b = a ^ (b << kRotations[round % 8] | b >> (32 - kRotations[round % 8]));
    if (round % 4 < 3) continue;
    const int injection = round / 4 + 1;
    a += keys[injection % 3];
    b += keys[(injection + 1) % 3] + injection;
  }
  return {a, b};
}

void fold_in(const Array* in, const Array* out) {
  *out[0].row<Words>() = threefry(*in[0].row<Words>(), *in[1].row<uint32_t>());
}

void random_bits(const Array* in, const Array* out) {
  const Words key = *in[0].row<Words>();
  const uint32_t size = out[0].columns;
  uint32_t* bits = out[0].row<uint32_t>();
#pragma omp simd
  for (uint32_t count = 0; count < size; ++count) {
    const Words words = threefry(key, count);
    bits[count] = words.high ^ words.low;
  }
}

// Writes the places of the keys in rising order. Ties go to the lower place.
void argsort(const Array* in, const Array* out) {
  constexpr int64_t kFew = 512;
  const int64_t size = in[0].columns;
  static thread_local Scratch<uint64_t> memory;
  uint64_t* pairs = memory.take(size);
  int32_t* places = out[0].row<int32_t>();
  for (int64_t j = 0; j < size; ++j) pairs[j] = uint64_t(in[0].row<uint32_t>()[j]) << 32 | j;
  if (size > kFew) {
    std::sort(pairs, pairs + size);
    for (int64_t j = 0; j < size; ++j) places[j] = uint32_t(pairs[j]);
    return;
  }
  for (int64_t j = 0; j < size; ++j) {  // Counting has no branch to mispredict.
    int64_t smaller = 0;
    for (int64_t other = 0; other < size; ++other) smaller += pairs[other] < pairs[j];
    places[smaller] = j;
  }
}

// XLA must write its operand out in full, and that is all.
void written_out(const Array*, const Array*) {}

}  // namespace

KERNEL(fold_in)
KERNEL(random_bits)
KERNEL(argsort)
KERNEL(written_out)
