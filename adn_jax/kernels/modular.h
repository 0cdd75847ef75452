// models/modular.py for modules of two inputs, with its gradient. Each lane holds one example.

#pragma once

#include "common.h"

// To float32's precision, in a form that the compiler can vectorise.
inline float exponential(float x) {
  x = x < -87.0f ? -87.0f : x > 87.0f ? 87.0f : x;
  const float rounder = 12582912.0f;  // Adding 1.5 × 2²³ drops the fraction.
  const float twos = (x * 1.44269504f + rounder) - rounder;
  const float r = (x - twos * 0.693359375f) + twos * 2.12194440e-4f;  // ln 2, in two parts.
  float series = 1;
#pragma GCC unroll 7
  for (int n = 7; n > 0; --n) series = 1 + series * r * (1.0f / n);
  const int32_t bits = (int32_t(twos) + 127) << 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return series * power;
}

inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// Logits [task, unit, candidate], of which each unit picks the `count` best.
struct Selection {
  int start, units, candidates, count;
  int first_pick;

  int row(int task, int unit) const { return start + (task * units + unit) * candidates; }
  int picks(int task, int unit) const { return first_pick + (task * units + unit) * count; }
};

// Where one module's weights lie among the params.
struct Module { int kernel, bias, readout, readout_bias; };

struct Layer {
  Selection inputs, modules;  // The second only where there is a pool.
  int bank;                   // Where its modules' weights start.
  int from, to;               // Where its candidates and its own units lie among the values.
};

class Net {
 public:
  int tasks, inputs, outputs, hidden, pool, depth;
  int num_logits = 0, num_params;

  // `sizes` has the first five numbers above, and then the layers' widths.
  explicit Net(const Array& sizes) {
    const int32_t* size = sizes.row<int32_t>();
    tasks = size[0], inputs = size[1], outputs = size[2], hidden = size[3], pool = size[4];
    depth = sizes.columns - 5;
    layers_ = layer_memory_.take(depth);
    int candidates = inputs, values = inputs;
    for (int l = 0; l < depth; ++l) {
      const int width = size[5 + l];
      layers_[l].inputs = next_selection(width, candidates, 2);
      layers_[l].modules = next_selection(pool ? width : 0, pool, 1);
      layers_[l].from = values - candidates;
      layers_[l].to = values;
      values += candidates = width;
    }
    last_ = next_selection(1, candidates, outputs);
    last_from_ = values - candidates;
    const int module_size = 4 * hidden + 1;
    num_params = num_logits + pool * module_size;
    for (int l = 0; l < depth; ++l) {
      layers_[l].bank = pool ? num_logits : num_params;
      num_params += pool ? 0 : layers_[l].inputs.units * module_size;
    }
    num_values_ = values;
    picks_ = pick_memory_.take(num_picks_);
    x = values_ = lane_memory_.take(values * (4 + pool) + tasks + outputs);
    backs_ = values_ + values;
    picked_ = backs_ + values;
    results_ = picked_ + 2 * values;
    context = results_ + values * pool;
    y = context + tasks;
  }

  // Fill the first two before `forward`. For `backward`, put the logits' gradient into `y`.
  Lanes *x, *context, *y;

  void use(const float* params) {
    params_ = params;
    for (int l = 0; l < depth; ++l) rank(layers_[l].inputs), rank(layers_[l].modules);
    rank(last_);
  }

  void forward() {
    for (const Layer* layer = layers_; layer < layers_ + depth; ++layer)
      for (int unit = 0; unit < layer->inputs.units; ++unit) {
        const int at = layer->to + unit;
        Lanes *in = picked_ + 2 * at, *results = results_ + pool * at;
        pick(layer->inputs, unit, values_ + layer->from, in);
        if (!pool) run(module(*layer, unit), in, values_[at]);
        for (int p = 0; p < pool; ++p) run(module(*layer, p), in, results[p]);
        if (pool) pick(layer->modules, unit, results, values_ + at);
      }
    pick(last_, 0, values_ + last_from_, y);
  }

  // Adds each example's gradient to its lane of `sums[param]`. A logit gets its soft weight's.
  void backward(Lanes* sums) {
    std::fill_n(backs_, num_values_, Lanes{});
    pull(last_, 0, values_ + last_from_, y, backs_ + last_from_, sums);
    for (const Layer* layer = layers_ + depth - 1; layer >= layers_; --layer)
      for (int unit = 0; unit < layer->inputs.units; ++unit) {
        const int at = layer->to + unit;
        const Lanes* in = picked_ + 2 * at;
        Lanes in_backs[2] = {};
        if (pool) {
          Lanes* result_backs = spare_memory_.filled(pool, Lanes{});
          pull(layer->modules, unit, results_ + pool * at, backs_ + at, result_backs, sums);
          for (int p = 0; p < pool; ++p)
            if (is_picked(layer->modules, unit, p))
              run_back(module(*layer, p), in, result_backs[p], in_backs, sums);
        } else {
          run_back(module(*layer, unit), in, backs_[at], in_backs, sums);
        }
        pull(layer->inputs, unit, values_ + layer->from, in_backs, backs_ + layer->from, sums);
      }
  }

  // From the gradients of the soft weights to those of the logits.
  void through_soft_weights(float temperature, float* __restrict gradient) {
    float* __restrict slopes = slope_memory_.take(num_logits);
#pragma omp simd
    for (int i = 0; i < num_logits; ++i) {
      const float soft = sigmoid(params_[i] / temperature);
      slopes[i] = soft * (1 - soft);
    }
    for (const Layer* layer = layers_; pool && layer < layers_ + depth; ++layer)
      for (int row = 0; row < tasks * layer->modules.units; ++row) {
        const int start = layer->modules.start + row * pool;
        const float top = params_[start + picks_[layer->modules.first_pick + row]];
        float total = 0, mean = 0;
        for (int i = start; i < start + pool; ++i) {
          slopes[i] = exponential((params_[i] - top) / temperature);
          total += slopes[i];
          mean += slopes[i] * gradient[i];
        }
        for (int i = start; i < start + pool; ++i) slopes[i] /= total, gradient[i] -= mean / total;
      }
#pragma omp simd
    for (int i = 0; i < num_logits; ++i) gradient[i] *= slopes[i] / temperature;
  }

 private:
  Selection next_selection(int units, int candidates, int count) {
    const Selection selection{num_logits, units, candidates, count, num_picks_};
    num_logits += tasks * units * candidates;
    num_picks_ += tasks * units * count;
    return selection;
  }

  Module module(const Layer& layer, int index) const {
    const int count = pool ? pool : layer.inputs.units, weights = count * hidden;
    const int bias = layer.bank + 2 * weights + index * hidden;
    return {layer.bank + 2 * index * hidden, bias, bias + weights, layer.bank + 4 * weights + index};
  }

  // Ties go to the lower candidate.
  void rank(const Selection& selection) {
    const int candidates = selection.candidates, count = selection.count;
    float* left = slope_memory_.take(candidates);
    for (int row = 0; row < tasks * selection.units; ++row) {
      for (int n = 0; n < candidates; ++n) left[n] = params_[selection.start + row * candidates + n];
      for (int place = 0; place < count; ++place) {
        int best = 0;
        float top = left[0];
        for (int n = 1; n < candidates; ++n) {
          best += (n - best) & -int(left[n] > top);  // A branch could not be predicted.
          top = std::max(top, left[n]);
        }
        picks_[selection.first_pick + row * count + place] = best;
        left[best] = -__builtin_inff();
      }
    }
  }

  bool is_picked(const Selection& selection, int unit, int candidate) const {
    for (int task = 0; task < tasks; ++task)
      if (picks_[selection.picks(task, unit)] == candidate) return true;
    return false;
  }

  void pick(const Selection& selection, int unit, const Lanes* values, Lanes* picked) const {
    for (int place = 0; place < selection.count; ++place) {
      Lanes sum = {};
      for (int task = 0; task < tasks; ++task)
        sum += context[task] * values[picks_[selection.picks(task, unit) + place]];
      picked[place] = sum;
    }
  }

  void pull(const Selection& selection, int unit, const Lanes* values, const Lanes* picked_backs,
            Lanes* backs, Lanes* sums) const {
    for (int task = 0; task < tasks; ++task) {
      Lanes total = {};
      for (int place = 0; place < selection.count; ++place) {
        const Lanes back = context[task] * picked_backs[place];
        backs[picks_[selection.picks(task, unit) + place]] += back;
        total += back;
      }
      Lanes* row = sums + selection.row(task, unit);
      for (int n = 0; n < selection.candidates; ++n) row[n] += total * values[n];
    }
  }

  void run(const Module& module, const Lanes* in, Lanes& result) const {
    const float *kernel = params_ + module.kernel, *bias = params_ + module.bias;
    Lanes sum = Lanes{} + params_[module.readout_bias];
    for (int h = 0; h < hidden; ++h) {
      const Lanes drive = kernel[h] * in[0] + (kernel[hidden + h] * in[1] + bias[h]);
      sum += params_[module.readout + h] * (drive > 0 ? drive : 0);
    }
    result = sum;
  }

  void run_back(const Module& module, const Lanes* in, const Lanes& result_back, Lanes* in_backs,
                Lanes* sums) const {
    const int hidden = this->hidden;  // Copies, which the stores below cannot change.
    const auto [kernel, bias, readout, readout_bias] = module;
    const float* params = params_;
    const Lanes first = in[0], second = in[1], back = result_back;
    Lanes first_back = in_backs[0], second_back = in_backs[1];
    for (int h = 0; h < hidden; ++h) {
      const float first_weight = params[kernel + h], second_weight = params[kernel + hidden + h];
      const Lanes drive = first_weight * first + (second_weight * second + params[bias + h]);
      const Lanes active_back = drive > 0 ? back : 0;
      const Lanes drive_back = params[readout + h] * active_back;
      sums[kernel + h] += drive_back * first;
      sums[kernel + hidden + h] += drive_back * second;
      sums[bias + h] += drive_back;
      sums[readout + h] += active_back * drive;
      first_back += first_weight * drive_back;
      second_back += second_weight * drive_back;
    }
    sums[readout_bias] += back;
    in_backs[0] = first_back;
    in_backs[1] = second_back;
  }

  Layer* layers_;
  Selection last_;
  int last_from_, num_values_, num_picks_ = 0;
  const float* params_;
  int32_t* picks_;
  // By value (the inputs, then every unit): itself, its gradient, its two inputs, the pool's results.
  Lanes *values_, *backs_, *picked_, *results_;
  Scratch<Layer> layer_memory_;
  Scratch<int32_t> pick_memory_;
  Scratch<float> slope_memory_;
  Scratch<Lanes> lane_memory_, spare_memory_;
};
