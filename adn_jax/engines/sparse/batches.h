// This file lists the non-zero entries of a batch of sparse vectors.

#pragma once

#include "common.h"

// This mirrors `portable.Sparse`. Where `places` has no columns, `values` has one for every unit.
struct Sparse {
  Array values, places;

  bool is_dense() const { return places.columns == 0; }
  int32_t unit(int64_t example, int32_t slot) const {
    return is_dense() ? slot : places.row<int32_t>(example)[slot];
  }
};

// This lists the entries of some examples. The units that they use are numbered afresh, from 0.
class Entries {
 public:
  int32_t examples, num_used;
  int32_t* starts;  // Each example's entries start here, and one more element marks the end.
  int32_t* number;  // Each entry has the new number of its unit.
  float* value;     // Each entry has a value.
  int32_t* used;    // Each new number stands for a unit.

  int32_t size() const { return starts[examples]; }

  // Returns an entry's column in the batch's values. Only a dense batch may have skipped zeros.
  int32_t slot(int32_t example, int32_t entry) const {
    return is_dense_ ? used[number[entry]] : entry - starts[example];
  }

  void list(const Sparse& batch, int64_t first, int32_t count, int32_t units, bool skips_zeros) {
    const int32_t width = batch.values.columns;
    examples = count;
    starts = starts_.take(count + 1);
    is_dense_ = batch.is_dense();
    number = number_.take(int64_t(count) * width + 1);
    value = value_.take(int64_t(count) * width);
    int32_t* numbers = numbers_.filled(units, 0);
    int32_t end = starts[0] = 0;
    for (int32_t example = 0; example < count; ++example) {
      const float* values = batch.values.row(first + example);
      const int32_t start = end;
      end += list_slots(values, width, skips_zeros, number + start);
      for (int32_t entry = start; entry < end; ++entry) {
        const int32_t column = number[entry];
        value[entry] = values[column];
        number[entry] = batch.unit(first + example, column);
        numbers[number[entry]] = 1;
      }
      starts[example + 1] = end;
    }
    used = used_.take(units);
    num_used = 0;
    for (int32_t unit = 0; unit < units; ++unit) {
      const int32_t is_used = numbers[unit];
      used[num_used] = unit;
      numbers[unit] = num_used;
      num_used += is_used;
    }
    for (int32_t entry = 0; entry < end; ++entry) number[entry] = numbers[number[entry]];
  }

  // Writes an example into a vector of zeros that is indexed by number.
  void spread(int32_t example, float* vector, int stride = 1) const {
    for (int32_t entry = starts[example]; entry < starts[example + 1]; ++entry)
      vector[number[entry] * stride] = value[entry];
  }

 private:
  static int32_t list_slots(const float* values, int32_t width, bool skips_zeros, int32_t* slots) {
    constexpr int kRun = 16;  // After a ReLU, most runs of this many values are all zero.
    int32_t count = 0;
    for (int32_t start = 0; start < width; start += kRun) {
      const int32_t end = std::min(start + kRun, width);
      if (skips_zeros && end - start == kRun) {
        uint64_t words[kRun / 2], bits = 0;
        std::memcpy(words, values + start, sizeof words);
        for (uint64_t word : words) bits |= word;
        if (!bits) continue;
      }
      for (int32_t j = start; j < end; ++j) {
        slots[count] = j;
        count += !skips_zeros || values[j] != 0;
      }
    }
    return count;
  }

  bool is_dense_;
  Scratch<int32_t> starts_, number_, numbers_, used_;
  Scratch<float> value_;
};
