// The fused engine: training and testing of modular nets, for any number of runs in one call.
// Arrays come in the order that fused.py passes them.

#include "modular.h"

namespace {

// Moves up to `kLanes` rows of an array into lanes, one vector per column.
void to_lanes(const Array& array, int64_t first, int count, Lanes* lanes) {
  if (count < kLanes) std::fill_n(lanes, array.columns, Lanes{});
  for (int lane = 0; lane < count; ++lane)
    for (int64_t j = 0; j < array.columns; ++j) lanes[j][lane] = array.row(first + lane)[j];
}

void predict(Net& net, const Array& x, const Array& contexts, int64_t first, int count,
             const Array& logits) {
  to_lanes(x, first, count, net.x);
  to_lanes(contexts, first, count, net.context);
  net.forward();
  for (int lane = 0; lane < count; ++lane)
    for (int j = 0; j < net.outputs; ++j) logits.row(first + lane)[j] = net.y[j][lane];
}

void add_neighbours(const float* __restrict from, int64_t pairs, float* __restrict to) {
#pragma omp simd
  for (int64_t i = 0; i < pairs; ++i) to[i] = from[2 * i] + from[2 * i + 1];
}

// Adds up the lanes of each vector, and leaves the vectors at zero.
void take_totals(Lanes* sums, int64_t size, float* totals) {
  constexpr int kBlock = 16;
  for (int64_t first = 0; first < size; first += kBlock) {
    float partial[kBlock * kLanes];
    const float* from = reinterpret_cast<float*>(sums + first);
#pragma GCC unroll 4
    for (int pairs = kBlock * kLanes / 2; pairs >= kBlock; pairs /= 2) {
      float* to = pairs == kBlock ? totals + first : partial + pairs;
      add_neighbours(from, pairs, to);
      from = to;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kBlock; ++i) sums[first + i] = Lanes{};
  }
}

struct Settings { float temperature, b1, b2, epsilon, coupled_decay, decoupled_decay; };
struct StepFactors { float schedule, first_correction, second_correction; };

void adam_step(Settings settings, StepFactors factors, const float* rates, const float* gradients,
               int size, float* __restrict w, float* __restrict m, float* __restrict v) {
  const float m_scale = 1 / factors.first_correction, v_scale = 1 / factors.second_correction;
#pragma omp simd
  for (int i = 0; i < size; ++i) {
    const float gradient = gradients[i] + settings.coupled_decay * w[i];
    m[i] += (1 - settings.b1) * (gradient - m[i]);
    v[i] += (1 - settings.b2) * (gradient * gradient - v[i]);
    const float step = m[i] * m_scale / (__builtin_sqrtf(v[i] * v_scale) + settings.epsilon);
    w[i] -= factors.schedule * rates[i] * (step + settings.decoupled_decay * w[i]);
  }
}

void modular_logits(const Array* in, const Array* out) {
  const Array &params = in[0], &x = in[1], &contexts = in[2];
  Net net(in[3]);
  const int64_t rows = x.rows / params.rows;
  for (int64_t run = 0; run < params.rows; ++run) {
    net.use(params.row(run));
    for (int64_t done = 0; done < rows; done += kLanes)
      predict(net, x, contexts, run * rows + done, std::min<int64_t>(kLanes, rows - done), out[0]);
  }
}

void modular_epoch(const Array* in, const Array* out) {
  const Array &rates = in[3], &settings = in[4], &factors = in[5];
  const Array &x = in[6], &contexts = in[7], &labels = in[8], &valid = in[9];
  const Array &params = out[0], &m = out[1], &v = out[2], &logits = out[3];
  Net net(in[10]);
  static thread_local Scratch<Lanes> sum_memory, label_memory;
  static thread_local Scratch<float> gradient_memory;
  const int64_t size = round_up(net.num_params, 16), steps = factors.rows / params.rows;
  Lanes *sums = sum_memory.filled(size, Lanes{}), *targets = label_memory.take(net.outputs);
  float* gradients = gradient_memory.take(size);
  std::fill_n(logits.row(), logits.rows * logits.columns, 0.0f);

  for (int64_t step = 0; step < factors.rows; ++step) {  // Through one run after another.
    const int64_t run = step / steps, batch = valid.columns;
    const uint8_t* is_valid = valid.row<uint8_t>(step);
    const int64_t rows = std::count(is_valid, is_valid + batch, 1);
    if (!rows) continue;
    net.use(params.row(run));
    for (int64_t done = 0; done < batch; done += kLanes) {
      const int count = std::min<int64_t>(kLanes, batch - done);
      float shares[kLanes] = {};  // Of each output in the mean loss.
      for (int lane = 0; lane < count; ++lane)
        shares[lane] = is_valid[done + lane] ? 1.0f / (rows * net.outputs) : 0.0f;
      if (!std::count(is_valid + done, is_valid + done + count, 1)) continue;
      predict(net, x, contexts, step * batch + done, count, logits);
      to_lanes(labels, step * batch + done, count, targets);
      for (int j = 0; j < net.outputs; ++j) {
        float *y = reinterpret_cast<float*>(net.y + j), *target = reinterpret_cast<float*>(targets + j);
#pragma omp simd
        for (int lane = 0; lane < kLanes; ++lane)  // Binary cross-entropy's gradient.
          y[lane] = shares[lane] * (sigmoid(y[lane]) - target[lane]);
      }
      net.backward(sums);
    }
    const Settings own = *reinterpret_cast<const Settings*>(settings.row(run));
    take_totals(sums, size, gradients);
    net.through_soft_weights(own.temperature, gradients);
    adam_step(own, *reinterpret_cast<const StepFactors*>(factors.row(step)), rates.row(run),
              gradients, net.num_params, params.row(run), m.row(run), v.row(run));
  }
}

}  // namespace

KERNEL(modular_logits)
KERNEL(modular_epoch)
