// This file finds the k largest values of a row, with ties going to the lower place.

#pragma once

#include "common.h"

// Maps floats to integers that sort as XLA's top_k sorts the floats.
inline int32_t ordered(float value) {
  int32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits ^ ((bits >> 31) & INT32_MAX);
}

constexpr int kChunk = 16;  // Lists of keys are padded to a multiple of this, with INT32_MIN.

#ifdef __AVX512F__
// We use the compiler's builtins, since <immintrin.h> takes a second to compile.
typedef int32_t Chunk __attribute__((vector_size(kChunk * sizeof(int32_t)), aligned(4), may_alias));

// Returns one bit for each key of a chunk, which is set if the key reaches the bound.
inline uint16_t reaching(const int32_t* keys, int32_t bound) {
  constexpr int kNotLess = 5;
  return __builtin_ia32_cmpd512_mask(*reinterpret_cast<const Chunk*>(keys), Chunk{} + bound, kNotLess, -1);
}

// Writes the chosen lanes side by side.
inline void compress(Chunk chunk, uint16_t chosen, int32_t* to) {
  *reinterpret_cast<Chunk*>(to) = __builtin_ia32_compresssi512_mask(chunk, Chunk{}, chosen);
}
#endif

// Counts the keys that reach a bound, which must be above the padding.
inline int count_from(const int32_t* keys, int size, int32_t bound) {
  int count = 0;
#ifdef __AVX512F__
  for (int j = 0; j < size; j += kChunk) count += __builtin_popcount(reaching(keys + j, bound));
#else
  for (int j = 0; j < size; ++j) count += keys[j] >= bound;
#endif
  return count;
}

// Finds a bound that between k and k + slack keys reach, or else the k-th largest key.
inline int32_t threshold(const int32_t* keys, int size, int k, int slack) {
  int32_t least = INT32_MAX, most = INT32_MIN;
  for (int j = 0; j < size; ++j) {
    least = std::min(least, keys[j]);
    most = std::max(most, keys[j]);
  }
  int64_t low = least, high = most;
  for (int reached = size; reached > k + slack && low < high;) {
    const int64_t middle = (low + high + 1) >> 1;
    const int count = count_from(keys, size, middle);
    const int64_t enough = -int64_t(count >= k);  // A branch here would be mispredicted.
    low += (middle - low) & enough;
    reached += (count - reached) & enough;
    high += (middle - 1 - high) & ~enough;
  }
  return low;
}

// Lists the keys that reach a bound, and their places among all. Both lists need a spare chunk.
inline int filter(const int32_t* keys, int size, int32_t bound, int32_t* kept_keys, int32_t* places) {
  int count = 0;
#ifdef __AVX512F__
  Chunk numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (int j = 0; j < size; j += kChunk, numbers += kChunk) {
    const uint16_t reach = reaching(keys + j, bound);
    compress(numbers, reach, places + count);
    count += __builtin_popcount(reach);
  }
  if (bound == INT32_MIN) count = size;  // The padding has reached it too.
#else
  for (int j = 0; j < size; ++j) {
    places[count] = j;
    count += keys[j] >= bound;
  }
#endif
  for (int j = 0; j < count; ++j) kept_keys[j] = keys[places[j]];
  std::fill_n(kept_keys + count, kChunk, INT32_MIN);
  return count;
}

// The k-th largest of some groups' maxima bounds the winners from below, and leaves few to rank.
class Ranking {
 public:
  Ranking(const Array& offset, const Array& gate, int k)
      : offset_(offset), gate_(gate), units_(gate.columns), k_(k),
        groups_(std::min<int>(units_, round_up(2 * k, 64))) {
    static thread_local Scratch<int32_t> scratch;
    const int64_t length = round_up(units_, kChunk) + kChunk;
    int32_t* next = scratch.filled(6 * length, INT32_MIN);
    for (int32_t** list : {&keys_, &maxima_, &near_keys_, &near_, &best_keys_, &best_}) {
      *list = next;
      next += length;
    }
  }

  // Finds the winners of `(y + offset) * gate`, and writes their values before the gate.
  // The offset and the gate have one row, or one for each example.
  void winners(int64_t example, const float* y, float* values, int32_t* places) const {
    const int units = units_, groups = groups_, k = k_;
    const float *offset = offset_.row(example % offset_.rows), *gate = gate_.row(example % gate_.rows);
    int32_t *keys = keys_, *maxima = maxima_;
    std::fill_n(maxima, groups, INT32_MIN);
    for (int first = 0; first < units; first += groups) {
      const int end = std::min(first + groups, units);
#pragma omp simd
      for (int j = first; j < end; ++j) {
        const int32_t key = keys[j] = ordered((y[j] + offset[j]) * gate[j]);
        maxima[j - first] = key > maxima[j - first] ? key : maxima[j - first];
      }
    }
    const int32_t floor = threshold(maxima_, groups, k, k / 4);
    const int near = filter(keys_, units, floor, near_keys_, near_);
    const int32_t bound = threshold(near_keys_, near, k, 0);
    const int best = filter(near_keys_, near, bound, best_keys_, best_);
    if (best > k) drop_later_ties(best, bound);
    for (int j = 0; j < k; ++j) {
      const int32_t unit = places[j] = near_[best_[j]];
      values[j] = y[unit] + offset[unit];
    }
  }

 private:
  void drop_later_ties(int size, int32_t bound) const {
    int ties = k_ - std::count_if(best_keys_, best_keys_ + size, [=](int32_t key) { return key > bound; });
    for (int j = 0, found = 0; found < k_; ++j)
      if (best_keys_[j] > bound || ties-- > 0) best_[found++] = best_[j];
  }

  const Array offset_, gate_;
  const int units_, k_, groups_;
  // Those near the top have places among all units, and the best have places among those.
  int32_t *keys_, *maxima_, *near_keys_, *near_, *best_keys_, *best_;
};
