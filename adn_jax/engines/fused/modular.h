// This is models/modular.py for modules of two inputs, with its gradient. Each lane holds one run.

#pragma once

#include "lane_maths.h"

constexpr int kExamples = 16;  // This many examples go through the net at a time.
struct Signal { Lanes of[kExamples]; };
// Unrolled, such a loop keeps a signal in registers.
#define FOR_EXAMPLES(e) _Pragma("GCC unroll 16") for (int e = 0; e < kExamples; ++e)

// A selection has logits [task, unit, candidate], of which each unit picks the `count` best.
struct Selection {
  int start, units, candidates, count;
  int first_one_hot;

  int logits(int task, int unit) const { return start + (task * units + unit) * candidates; }
  int one_hots(int task, int unit) const {  // They lie as [place, candidate].
    return first_one_hot + (task * units + unit) * count * candidates;
  }
};

// These are the offsets of one module's weights among the params.
struct Module { int kernel, bias, readout, readout_bias; };

struct Layer {
  Selection inputs, modules;  // The second has units only where there is a pool.
  int bank;                   // Its modules' weights start here.
  int from, to;               // Its candidates and its own units start here among the values.
};

class Net {
 public:
  int tasks, inputs, outputs, hidden, pool, depth;
  int num_logits = 0, num_params, num_values;
  // Set these before `forward`. The values are the inputs, and then every layer's units.
  Signal *values, *context;
  Signal* y;  // These are the logits. For `backward`, put their gradient here.

  // `sizes` has the first five numbers above, and then the layers' widths.
  explicit Net(const Array& sizes) {
    const int32_t* size = sizes.row<int32_t>();
    tasks = size[0], inputs = size[1], outputs = size[2], hidden = size[3], pool = size[4];
    depth = sizes.columns - 5;
    layers_ = layer_memory_.take(depth);
    int candidates = num_values = inputs;
    for (int l = 0; l < depth; ++l) {
      const int width = size[5 + l];
      layers_[l].inputs = next_selection(width, candidates, 2);
      layers_[l].modules = next_selection(pool ? width : 0, pool, 1);
      layers_[l].from = num_values - candidates;
      layers_[l].to = num_values;
      num_values += width;
      candidates = width;
    }
    last_ = next_selection(1, candidates, outputs);
    const int module_size = 4 * hidden + 1;
    num_params = num_logits + pool * module_size;
    for (int l = 0; l < depth; ++l) {
      layers_[l].bank = pool ? num_logits : num_params;
      num_params += pool ? 0 : layers_[l].inputs.units * module_size;
    }
    static thread_local Scratch<Lanes> one_hots;
    static thread_local Scratch<Signal> signals;
    one_hots_ = one_hots.take(num_one_hots_);
    values = signals.take(num_values * (4 + pool) + pool + tasks + outputs);
    backs_ = values + num_values;
    picked_ = backs_ + num_values;
    results_ = picked_ + 2 * num_values;
    result_backs_ = results_ + num_values * pool;
    context = result_backs_ + pool;
    y = context + tasks;
  }

  void use(const Lanes* params) {
    params_ = params;
    for (int l = 0; l < depth; ++l) rank(layers_[l].inputs), rank(layers_[l].modules);
    rank(last_);
  }

  void forward() {
    for (const Layer* layer = layers_; layer < layers_ + depth; ++layer)
      for (int unit = 0; unit < layer->inputs.units; ++unit) {
        const int at = layer->to + unit;
        Signal *in = picked_ + 2 * at, *results = results_ + pool * at;
        pick(layer->inputs, unit, values + layer->from, in);
        if (!pool) run(module(*layer, unit), in, values[at]);
        for (int p = 0; p < pool; ++p) run(module(*layer, p), in, results[p]);
        if (pool) pick(layer->modules, unit, results, values + at);
      }
    pick(last_, 0, values + num_values - last_.candidates, y);
  }

  // Adds to `gradients`. A logit gets that of its soft weight, until `through_soft_weights`.
  void backward(Lanes* gradients) {
    std::fill(backs_ + inputs, backs_ + num_values, Signal{});
    const int last_from = num_values - last_.candidates;
    pull(last_, 0, values + last_from, y, backs_ + last_from, gradients);
    for (const Layer* layer = layers_ + depth - 1; layer >= layers_; --layer)
      for (int unit = 0; unit < layer->inputs.units; ++unit) {
        const int at = layer->to + unit;
        const Signal* in = picked_ + 2 * at;
        Signal in_backs[2] = {};
        std::fill_n(result_backs_, pool, Signal{});
        if (pool) pull(layer->modules, unit, results_ + pool * at, backs_ + at, result_backs_, gradients);
        for (int p = 0; p < pool; ++p) run_back(module(*layer, p), in, result_backs_[p], in_backs, gradients);
        if (!pool) run_back(module(*layer, unit), in, backs_[at], in_backs, gradients);
        Signal* backs = layer == layers_ ? nullptr : backs_ + layer->from;
        pull(layer->inputs, unit, values + layer->from, in_backs, backs, gradients);
      }
  }

  void through_soft_weights(Lanes temperature, Lanes* gradients) const {
    for (int l = 0; l < depth; ++l) {
      through_sigmoid(layers_[l].inputs, 1 / temperature, gradients);
      through_softmax(layers_[l].modules, 1 / temperature, gradients);
    }
    through_sigmoid(last_, 1 / temperature, gradients);
  }

 private:
  Selection next_selection(int units, int candidates, int count) {
    const Selection selection{num_logits, units, candidates, count, num_one_hots_};
    num_logits += tasks * units * candidates;
    num_one_hots_ += tasks * units * count * candidates;
    return selection;
  }

  Module module(const Layer& layer, int index) const {
    const int count = pool ? pool : layer.inputs.units, weights = count * hidden;
    const int bias = layer.bank + 2 * weights + index * hidden;
    return {layer.bank + 2 * index * hidden, bias, bias + weights, layer.bank + 4 * weights + index};
  }

  // As in `ranked_one_hots`, ties go to the lower candidate.
  void rank(const Selection& selection) {
    const int candidates = selection.candidates;
    for (int row = 0; row < tasks * selection.units; ++row) {
      const Lanes* logits = params_ + selection.logits(0, row);
      Lanes* one_hots = one_hots_ + selection.one_hots(0, row);
      for (int n = 0; n < candidates; ++n) {
        Lanes beaten_by = {};
        for (int other = 0; other < candidates; ++other)
          beaten_by += (other < n ? logits[other] >= logits[n] : logits[other] > logits[n]) ? kOnes : 0;
        for (int place = 0; place < selection.count; ++place)
          one_hots[place * candidates + n] = beaten_by == float(place) ? kOnes : 0;
      }
    }
  }

  void pick(const Selection& selection, int unit, const Signal* from, Signal* picked) const {
    const int candidates = selection.candidates;
    for (int place = 0; place < selection.count; ++place) {
      picked[place] = {};
      for (int task = 0; task < tasks; ++task) {
        const Lanes* one_hot = one_hots_ + selection.one_hots(task, unit) + place * candidates;
        Signal own = {};
        for (int n = 0; n < candidates; ++n)
          FOR_EXAMPLES(e) own.of[e] += one_hot[n] * from[n].of[e];
        FOR_EXAMPLES(e) picked[place].of[e] += context[task].of[e] * own.of[e];
      }
    }
  }

  // Without `backs`, the candidates get no gradient.
  void pull(const Selection& selection, int unit, const Signal* from, const Signal* picked_backs,
            Signal* backs, Lanes* gradients) const {
    const int candidates = selection.candidates;
    for (int task = 0; task < tasks; ++task) {
      Signal total = {};
      for (int place = 0; place < selection.count; ++place) {
        Signal own;
        FOR_EXAMPLES(e) {
          own.of[e] = context[task].of[e] * picked_backs[place].of[e];
          total.of[e] += own.of[e];
        }
        for (int n = 0; backs && n < candidates; ++n) {
          const Lanes weight = one_hots_[selection.one_hots(task, unit) + place * candidates + n];
          FOR_EXAMPLES(e) backs[n].of[e] += weight * own.of[e];
        }
      }
      for (int n = 0; n < candidates; ++n) {
        Lanes sum = {};
        FOR_EXAMPLES(e) sum += total.of[e] * from[n].of[e];
        gradients[selection.logits(task, unit) + n] += sum;
      }
    }
  }

  void run(Module module, const Signal* in, Signal& result) const {
    Signal sum;
    FOR_EXAMPLES(e) sum.of[e] = params_[module.readout_bias];
    for (int h = 0; h < hidden; ++h) {
      const Lanes first = params_[module.kernel + h], second = params_[module.kernel + hidden + h];
      const Lanes bias = params_[module.bias + h], readout = params_[module.readout + h];
      FOR_EXAMPLES(e) {
        const Lanes drive = first * in[0].of[e] + (second * in[1].of[e] + bias);
        sum.of[e] += readout * (drive > 0 ? drive : 0);
      }
    }
    result = sum;
  }

  void run_back(Module module, const Signal* in, const Signal& back, Signal* in_backs,
                Lanes* gradients) const {
    for (int h = 0; h < hidden; ++h) {
      const Lanes first = params_[module.kernel + h], second = params_[module.kernel + hidden + h];
      const Lanes bias = params_[module.bias + h], readout = params_[module.readout + h];
      const Lanes through_first = first * readout, through_second = second * readout;
      Lanes first_sum = {}, second_sum = {}, sum = {};
      FOR_EXAMPLES(e) {
        const Lanes drive = first * in[0].of[e] + (second * in[1].of[e] + bias);
        const Lanes active_back = drive > 0 ? back.of[e] : 0;
        first_sum += active_back * in[0].of[e];
        second_sum += active_back * in[1].of[e];
        sum += active_back;
        in_backs[0].of[e] += through_first * active_back;
        in_backs[1].of[e] += through_second * active_back;
      }
      gradients[module.kernel + h] += readout * first_sum;
      gradients[module.kernel + hidden + h] += readout * second_sum;
      gradients[module.bias + h] += readout * sum;
      gradients[module.readout + h] += first * first_sum + second * second_sum + bias * sum;
    }
    FOR_EXAMPLES(e) gradients[module.readout_bias] += back.of[e];
  }

  void through_sigmoid(const Selection& selection, Lanes coldness, Lanes* gradients) const {
    for (int i = selection.start; i < selection.logits(tasks, 0); ++i) {
      const Lanes soft = sigmoid(params_[i] * coldness);
      gradients[i] *= soft * (1 - soft) * coldness;
    }
  }

  void through_softmax(const Selection& selection, Lanes coldness, Lanes* gradients) const {
    for (int start = selection.start; start < selection.logits(tasks, 0); start += pool) {
      Lanes top = params_[start], total = {}, weighted = {};
      for (int i = start; i < start + pool; ++i) top = params_[i] > top ? params_[i] : top;
      auto weight = [&](int i) { return exponential((params_[i] - top) * coldness); };
      for (int i = start; i < start + pool; ++i) {
        total += weight(i);
        weighted += weight(i) * gradients[i];
      }
      for (int i = start; i < start + pool; ++i)
        gradients[i] = weight(i) / total * (gradients[i] - weighted / total) * coldness;
    }
  }

  Layer* layers_;
  Selection last_;
  int num_one_hots_ = 0;
  const Lanes* params_;
  Lanes* one_hots_;
  // Each value has a gradient, its module's two inputs, and the whole pool's results on those.
  Signal *backs_, *picked_, *results_;
  Signal* result_backs_;
  Scratch<Layer> layer_memory_;
};
