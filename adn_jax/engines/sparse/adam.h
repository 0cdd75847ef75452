// This file has ordinary AdamW, for weights that every step updates.

#pragma once

#include "common.h"

// The numbers come in this order from native.py.
struct Adam {
  float rate, decay, b1, b2, epsilon, first_correction, second_correction, m_gain, v_gain;

  // Returns a weight's update, from moments that have had the step's gradient.
  float change(float w, float m, float v) const {
    const float m_scale = 1 / first_correction, v_scale = 1 / second_correction;
    return -rate * (m * m_scale / (__builtin_sqrtf(v * v_scale) + epsilon) + decay * w);
  }

  // Takes a step on some weights in one pass.
  void step(int64_t size, float* __restrict w, float* __restrict m, float* __restrict v,
            const uint8_t* __restrict is_free, const float* __restrict gradients) const {
    const Adam of = *this;
#pragma omp simd
    for (int64_t j = 0; j < size; ++j) {
      const float given = gradients[j], gradient = is_free[j] ? given : 0;
      m[j] = of.b1 * m[j] + of.m_gain * gradient;
      v[j] = of.b2 * v[j] + of.v_gain * gradient * gradient;
      const float moved = of.change(w[j], m[j], v[j]);
      w[j] += is_free[j] ? moved : 0;
    }
  }
};

constexpr int kVectors = kLanes == 16 ? 8 : 4;  // Two sets of this many fit in the registers.
constexpr int kPiece = kVectors * kLanes;

// Computes a piece of one row's gradient, and adds the piece's part of each example's `back`.
inline void piece_gradient(const float* weights, const float* const* deltas, int64_t column,
                           const float* inputs, int count, float* gradient, Lanes* backs) {
  const Unaligned* w = reinterpret_cast<const Unaligned*>(weights + column);
  Lanes sums[kVectors] = {};
  for (int e = 0; e < count; ++e) {
    const Unaligned* delta = reinterpret_cast<const Unaligned*>(deltas[e] + column);
    Lanes back = backs[e];
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) {
      sums[j] += inputs[e] * delta[j];
      back += w[j] * delta[j];
    }
    backs[e] = back;
  }
#pragma GCC unroll 8
  for (int j = 0; j < kVectors; ++j) lanes(gradient)[j] = sums[j];
}
