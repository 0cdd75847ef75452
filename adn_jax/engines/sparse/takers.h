// This file has what becomes of a matrix's gradient.

#pragma once

#include "adam.h"
#include "gradients.h"

// Adds the pull to the gradient, and measures it. If there are gains, it goes into the moments.
class IntoMoments : public Taker {
 public:
  double squares = 0;

  // The arrays are the two moments, the weights, their mask, and the three of a `Pull`.
  IntoMoments(const Array* in, const Array& gains)
      : m_(in[0]), v_(in[1]), weights_(in[2]), free_(in[3]), anchor_(in[4]), stiffness_(in[5]),
        learns_(gains.columns), m_gain_(learns_ ? gains.row()[0] : 0),
        v_gain_(learns_ ? gains.row()[1] : 0) {
    static thread_local Scratch<float> zeros;
    static thread_local Scratch<uint8_t> flags;
    spread_ = zeros.filled(weights_.columns, 0.0f);
    awaits_pull_ = flags.filled(weights_.rows, 0);
    std::copy_n(in[6].row<uint8_t>(), in[6].columns, awaits_pull_);
  }

  void take(const RowGradient gradient) override {
    const int32_t i = gradient.row;
    if (awaits_pull_[i]) {
      for (int32_t j = 0; j < gradient.size; ++j) spread_[gradient.columns[j]] = gradient[j];
      return pull(i);
    }
    float *__restrict m = m_.row(i), *__restrict v = v_.row(i), sum = 0;
    const uint8_t* is_free = free_.row<uint8_t>(i);
    const float m_gain = m_gain_, v_gain = v_gain_;
    const bool learns = learns_;
    for (int32_t j = 0; j < gradient.size; ++j) {
      const int32_t column = gradient.columns[j];
      const float own = is_free[column] * gradient[j];
      if (learns) m[column] += m_gain * own, v[column] += v_gain * own * own;
      sum += own * own;
    }
    squares += sum;
  }

  // Pulls the rows that have had no gradient.
  void finish() {
    for (int64_t i = 0; i < weights_.rows; ++i)
      if (awaits_pull_[i]) pull(i);
  }

 private:
  // Takes the row's gradient from `spread_`, and leaves zeros there.
  void pull(int64_t i) {
    const float *w = weights_.row(i), *anchor = anchor_.row(i), *stiffness = stiffness_.row(i);
    const uint8_t* is_free = free_.row<uint8_t>(i);
    const float m_gain = m_gain_, v_gain = v_gain_;
    const int64_t units = weights_.columns;
    float *gradient = spread_, *m = m_.row(i), *v = v_.row(i), sum = 0;
    if (!learns_) m = v = spread_;  // The gains are then zero, and there are no moments.
#pragma omp simd reduction(+ : sum)
    for (int64_t j = 0; j < units; ++j) {
      const float whole = gradient[j] + stiffness[j] * (w[j] - anchor[j]);
      const float own = is_free[j] ? whole : 0;
      m[j] += m_gain * own;
      v[j] += v_gain * own * own;
      gradient[j] = 0;
      sum += own * own;
    }
    squares += sum;
    awaits_pull_[i] = false;
  }

  const Array m_, v_, weights_, free_, anchor_, stiffness_;
  const bool learns_;
  const float m_gain_, v_gain_;
  float* spread_;  // This has a zero for each unit, and at times one row's gradient.
  uint8_t* awaits_pull_;
};

// Takes the gradient times the step's update from a path integral.
class IntoIntegral : public Taker {
 public:
  // The arrays are the integral, and the four of the `Weights`.
  IntoIntegral(const Array* in, const Adam& adam) : in_(in), adam_(adam) {}

  void take(const RowGradient gradient) override {
    const int32_t i = gradient.row;
    float* __restrict integral = in_[0].row(i);
    const float *w = in_[1].row(i), *m = in_[2].row(i), *v = in_[3].row(i);
    const uint8_t* is_free = in_[4].row<uint8_t>(i);
    const Adam adam = adam_;
    for (int32_t entry = 0; entry < gradient.size; ++entry) {
      const int32_t j = gradient.columns[entry];
      integral[j] -= is_free[j] * gradient[entry] * adam.change(w[j], m[j], v[j]);
    }
  }

 private:
  const Array* in_;
  const Adam adam_;
};
