// This file has the weights on a cue, as tied.py defines them. In JAX they are quick to run,
// but slow to compile.

#pragma once

#include "adam.h"

// Returns an array with all segments of a row side by side. XLA would copy one that it reshaped.
inline Array flat(const Array& array, int64_t units) {
  return {array.data, array.rows * array.columns / units, units};
}

// The arrays are the four of the `Weights`, and the rows, values and scale of the cue. The results
// are the first four fields of `Tied`, and then its last three.
inline void tie(const Array* in, const Array* out) {
  const int64_t units = out[0].rows * out[0].columns;
  const Array own[] = {flat(in[0], units), flat(in[1], units), flat(in[2], units), flat(in[3], units)};
  const float scale = in[6].row()[0];
  for (int field = 0; field < 7; ++field) std::fill_n(out[field].row(), units, 0.0f);
  float *frozen = out[0].row(), *decaying = out[1].row(), *reach = out[2].row(), *norm = out[3].row();
  float *tied_m = out[5].row(), *tied_v = out[6].row();
  for (int64_t entry = 0; entry < in[4].columns; ++entry) {
    const int32_t i = in[4].row<int32_t>()[entry];
    const float cue = in[5].row()[entry], *w = own[0].row(i), *m = own[1].row(i), *v = own[2].row(i);
    const uint8_t* is_free = own[3].row<uint8_t>(i);
#pragma omp simd
    for (int64_t j = 0; j < units; ++j) {
      const float live = is_free[j] * cue;
      frozen[j] += (cue - live) * w[j];
      decaying[j] += live * w[j];
      reach[j] += __builtin_fabsf(live);
      norm[j] += live * live;
      tied_m[j] += live * m[j];
      tied_v[j] += is_free[j] * v[j];
    }
  }
  for (int64_t j = 0; j < units; ++j) {
    const float factor = norm[j] > 0 ? scale / norm[j] : 0;
    tied_m[j] *= factor, tied_v[j] *= factor * scale;
  }
}

// The arrays are the last four fields of `Tied`, its scale, the gradient, and Adam's numbers.
inline void tied_step(const Array* in, const Array* out) {
  const Adam adam = *in[6].row<Adam>();
  const float keep = 1 - adam.rate * adam.decay, scale = in[4].row()[0], *gradients = in[5].row();
  float *drift = in[1].row(), *m = in[2].row(), *v = in[3].row();
  const int64_t size = in[1].rows * in[1].columns;
  in[0].row()[0] *= keep;
#pragma omp simd
  for (int64_t j = 0; j < size; ++j) {
    const float gradient = scale * gradients[j];
    m[j] = adam.b1 * m[j] + adam.m_gain * gradient;
    v[j] = adam.b2 * v[j] + adam.v_gain * gradient * gradient;
    drift[j] = keep * drift[j] + adam.change(0, m[j], v[j]);
  }
}

// The arrays are those of `tie`, and then the last four fields of `Tied`.
inline void untie(const Array* in, const Array* out) {
  const int64_t units = in[8].rows * in[8].columns, size = in[0].rows * in[0].columns;
  const Array own[] = {flat(in[0], units), flat(in[1], units), flat(in[2], units), flat(in[3], units)};
  const float scale = in[6].row()[0], keep = in[7].row()[0];
  const float *drift = in[8].row(), *tied_m = in[9].row(), *tied_v = in[10].row();
  if (keep != 1) {
    float* w = in[0].row();
    const uint8_t* is_free = in[3].row<uint8_t>();
#pragma omp simd
    for (int64_t j = 0; j < size; ++j) w[j] *= is_free[j] ? keep : 1;
  }
  for (int64_t entry = 0; entry < in[4].columns; ++entry) {
    const int32_t i = in[4].row<int32_t>()[entry];
    const float ratio = in[5].row()[entry] / scale, sign = (ratio > 0) - (ratio < 0);
    float *w = own[0].row(i), *m = own[1].row(i), *v = own[2].row(i);
    const uint8_t* is_free = own[3].row<uint8_t>(i);
#pragma omp simd
    for (int64_t j = 0; j < units; ++j) {
      w[j] += is_free[j] * sign * drift[j];
      m[j] = is_free[j] * ratio * tied_m[j];
      v[j] = is_free[j] * ratio * ratio * tied_v[j];
    }
  }
}
