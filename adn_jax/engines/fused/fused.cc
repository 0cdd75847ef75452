// These kernels train and test modular nets, for any number of runs in one call.
// Arrays come in the order that fused.py passes them, with the runs on their leading axes.

#include "modular.h"

namespace {

// A bundle is up to `kLanes` of a call's runs. Spare lanes repeat the first of them.
class Bundle {
 public:
  Bundle(int64_t first, int64_t runs)
      : first_(first), runs_(runs), count_(std::min<int64_t>(kLanes, runs - first)) {}

  // Copies an array so that each lane holds one run.
  Lanes* load(const Array& array, Scratch<Lanes>& memory) const {
    const int64_t size = size_of(array);
    Lanes* to = memory.take(size);
    const float* from[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      from[lane] = array.row() + (first_ + (lane < count_ ? lane : 0)) * size;
    for (int64_t i = 0; i < size; ++i)
      for (int lane = 0; lane < kLanes; ++lane) reinterpret_cast<float*>(to + i)[lane] = from[lane][i];
    return to;
  }

  void store(const Lanes* from, const Array& array) const {
    const int64_t size = size_of(array);
    for (int lane = 0; lane < count_; ++lane) {
      float* to = array.row() + (first_ + lane) * size;
      for (int64_t i = 0; i < size; ++i) to[i] = from[i][lane];
    }
  }

  int64_t size_of(const Array& array) const { return array.rows / runs_ * array.columns; }

 private:
  const int64_t first_, runs_;
  const int count_;
};

// These two convert between `count` rows of a table [row, column] and one signal per column.
void to_signals(const Lanes* rows, int count, int columns, Signal* signals) {
  for (int j = 0; j < columns; ++j)
    for (int e = 0; e < kExamples; ++e) signals[j].of[e] = e < count ? rows[e * columns + j] : Lanes{};
}

void to_rows(const Signal* signals, int count, int columns, Lanes* rows) {
  for (int j = 0; j < columns; ++j)
    for (int e = 0; e < count; ++e) rows[e * columns + j] = signals[j].of[e];
}

struct Rows {
  const Lanes *x, *contexts;
  Lanes* logits;

  void predict(Net& net, int64_t first, int count) const {
    to_signals(x + first * net.inputs, count, net.inputs, net.values);
    to_signals(contexts + first * net.tasks, count, net.tasks, net.context);
    net.forward();
    to_rows(net.y, count, net.outputs, logits + first * net.outputs);
  }
};

Lanes total(const Lanes* values, int64_t count) {
  Lanes sum = {};
  for (int64_t i = 0; i < count; ++i) sum += values[i];
  return sum;
}

bool is_zero(Lanes values) {
  for (int lane = 0; lane < kLanes; ++lane)
    if (values[lane]) return false;
  return true;
}

// Adds the gradient of the mean binary cross-entropy of a batch, which starts at row `first`.
void add_gradients(Net& net, const Rows& rows, const Lanes* labels, const Lanes* valid,
                   int64_t first, int64_t batch, Lanes* gradients) {
  const Lanes scale = 1 / (total(valid + first, batch) * float(net.outputs));
  for (int64_t row = first; row < first + batch; row += kExamples) {
    const int count = std::min<int64_t>(kExamples, first + batch - row);
    if (is_zero(total(valid + row, count))) continue;
    rows.predict(net, row, count);
    for (int j = 0; j < net.outputs; ++j)
      for (int e = 0; e < kExamples; ++e) {
        Lanes& y = net.y[j].of[e];
        if (e >= count) y = Lanes{};
        else y = valid[row + e] > 0 ? scale * (sigmoid(y) - labels[(row + e) * net.outputs + j]) : 0;
      }
    net.backward(gradients);
  }
}

struct Settings { Lanes temperature, b1, b2, epsilon, coupled_decay, decoupled_decay; };
struct StepFactors { Lanes schedule, first_correction, second_correction; };

// A run without rows has had all its steps, and stays as it is.
void adam_step(Settings settings, StepFactors factors, Lanes rows, const Lanes* rates,
               const Lanes* gradients, int size, Lanes* w, Lanes* m, Lanes* v) {
  const Lanes m_scale = 1 / factors.first_correction, v_scale = 1 / factors.second_correction;
  for (int i = 0; i < size; ++i) {
    const Lanes gradient = gradients[i] + settings.coupled_decay * w[i];
    const Lanes new_m = settings.b1 * m[i] + (1 - settings.b1) * gradient;
    const Lanes new_v = settings.b2 * v[i] + (1 - settings.b2) * gradient * gradient;
    const Lanes step = new_m * m_scale / (square_root(new_v * v_scale) + settings.epsilon);
    const Lanes change = factors.schedule * rates[i] * (step + settings.decoupled_decay * w[i]);
    w[i] = rows > 0 ? w[i] - change : w[i];
    m[i] = rows > 0 ? new_m : m[i];
    v[i] = rows > 0 ? new_v : v[i];
  }
}

void modular_outputs(const Array* in, const Array* out) {
  static thread_local Scratch<Lanes> memory[5];
  Net net(in[3]);
  const int units = net.num_values - net.inputs;
  for (int64_t first = 0, runs = in[0].rows; first < runs; first += kLanes) {
    const Bundle bundle(first, runs);
    const int64_t size = in[1].rows / runs;
    net.use(bundle.load(in[0], memory[0]));
    const Rows rows{bundle.load(in[1], memory[1]), bundle.load(in[2], memory[2]),
                    memory[3].take(size * net.outputs)};
    Lanes* hidden = memory[4].take(size * units);
    for (int64_t row = 0; row < size; row += kExamples) {
      const int count = std::min<int64_t>(kExamples, size - row);
      rows.predict(net, row, count);
      to_rows(net.values + net.inputs, count, units, hidden + row * units);
    }
    bundle.store(rows.logits, out[0]);
    bundle.store(hidden, out[1]);
  }
}

void modular_epoch(const Array* in, const Array* out) {
  static thread_local Scratch<Lanes> memory[12];
  Net net(in[10]);
  for (int64_t first = 0, runs = in[0].rows; first < runs; first += kLanes) {
    const Bundle bundle(first, runs);
    auto load = [&](int index) { return bundle.load(in[index], memory[index]); };
    Lanes *params = load(0), *m = load(1), *v = load(2);
    const Lanes* rates = load(3);
    const Settings settings = *reinterpret_cast<const Settings*>(load(4));
    const StepFactors* factors = reinterpret_cast<const StepFactors*>(load(5));
    const Rows rows{load(6), load(7), memory[10].filled(bundle.size_of(out[3]), Lanes{})};
    const Lanes *labels = load(8), *valid = load(9);
    for (int64_t step = 0, batch = in[9].columns; step < in[9].rows / runs; ++step) {
      const Lanes count = total(valid + step * batch, batch);
      if (is_zero(count)) continue;
      Lanes* gradients = memory[11].filled(net.num_params, Lanes{});
      net.use(params);
      add_gradients(net, rows, labels, valid, step * batch, batch, gradients);
      net.through_soft_weights(settings.temperature, gradients);
      adam_step(settings, factors[step], count, rates, gradients, net.num_params, params, m, v);
    }
    bundle.store(params, out[0]);
    bundle.store(m, out[1]);
    bundle.store(v, out[2]);
    bundle.store(rows.logits, out[3]);
  }
}

}  // namespace

KERNEL_FOR_MANY(modular_outputs)
KERNEL_FOR_MANY(modular_epoch)
