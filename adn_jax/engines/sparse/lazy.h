// This file has lazy AdamW, as adam.py defines it.

#pragma once

#include "adam.h"

// This mirrors `adam.Skipped`.
struct Skipped {
  float *keep, *m_scale, *v_scale, *ratio, *move, *tiny_move;

  explicit Skipped(const Array* in)
      : keep(in[0].row()), m_scale(in[1].row()), v_scale(in[2].row()), ratio(in[3].row()),
        move(in[4].row()), tiny_move(in[5].row()) {}

  // Applies one row's skipped updates to the four arrays of the `Weights`, and forgets them.
  void catch_up(const Array* weights, int64_t i, float epsilon) const {
    float *__restrict w = weights[0].row(i), *__restrict m = weights[1].row(i), *__restrict v = weights[2].row(i);
    const uint8_t* __restrict is_free = weights[3].row<uint8_t>(i);
    if (tiny_move[i] > 0) epsilon *= move[i] / tiny_move[i];
    const float kept = keep[i], m_left = m_scale[i], v_left = v_scale[i], steps = move[i];
    const int64_t units = weights[0].columns;
#pragma omp simd
    for (int64_t j = 0; j < units; ++j) {
      const float moved = kept * w[j] - steps * m[j] / (__builtin_sqrtf(v[j]) + epsilon);
      w[j] = is_free[j] ? moved : w[j];
      m[j] *= m_left;
      v[j] *= v_left;
    }
    keep[i] = m_scale[i] = v_scale[i] = ratio[i] = 1;
    move[i] = tiny_move[i] = 0;
  }

  void before_step(int64_t rows, Adam of) const {
    const float fading = of.b1 / __builtin_sqrtf(of.b2);
#pragma omp simd
    for (int64_t i = 0; i < rows; ++i) m_scale[i] *= of.b1, v_scale[i] *= of.b2, ratio[i] *= fading;
  }

  void after_step(int64_t rows, Adam of) const {
    const float kept = 1 - of.rate * of.decay, rate = of.rate / of.first_correction;
    const float root = __builtin_sqrtf(of.second_correction);
#pragma omp simd
    for (int64_t i = 0; i < rows; ++i) {
      keep[i] *= kept;
      move[i] = move[i] * kept + rate * root * ratio[i];
      tiny_move[i] = tiny_move[i] * kept + rate * m_scale[i];
    }
  }
};
