// These functions work on all lanes at once, to float32's precision.

#pragma once

#include "common.h"

const Lanes kOnes = Lanes{} + 1;

inline Lanes exponential(Lanes x) {
  typedef uint32_t Integers __attribute__((vector_size(sizeof(Lanes))));
  x = x < -87.0f ? -87.0f * kOnes : x > 87.0f ? 87.0f * kOnes : x;
  const float rounder = 12582912.0f;  // Adding 1.5 × 2²³ drops the fraction.
  const Lanes rounded = x * 1.44269504f + rounder, twos = rounded - rounder;
  const Lanes rest = (x - twos * 0.693359375f) + twos * 2.12194440e-4f;  // The parts sum to ln 2.
  Lanes series = kOnes;
  for (int n = 7; n > 0; --n) series = 1 + series * (rest * (1.0f / n));
  // The lowest bits of `rounded` hold `twos`. GCC 8 has no other way to convert a vector.
  const Integers exponent_bits = ((Integers)rounded + 127) << 23;
  return series * (Lanes)exponent_bits;
}

inline Lanes sigmoid(Lanes x) { return 1 / (1 + exponential(-x)); }

inline Lanes square_root(Lanes x) {
  float values[kLanes];
  std::memcpy(values, &x, sizeof x);
#pragma omp simd
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  std::memcpy(&x, values, sizeof x);
  return x;
}
