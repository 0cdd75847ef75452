// All kernels use these arrays, this scratch space, and this way of being called by XLA.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

// We use XLA's C interface, since its C++ one takes seconds to compile.
#include "xla/ffi/api/c_api.h"

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
typedef float Lanes __attribute__((vector_size(kLanes * sizeof(float)), may_alias));
typedef float Unaligned __attribute__((vector_size(sizeof(Lanes)), aligned(4), may_alias));

// The floats must start at a multiple of `kLanes` in scratch space.
inline Lanes* lanes(float* values) { return reinterpret_cast<Lanes*>(values); }
inline const Lanes* lanes(const float* values) { return reinterpret_cast<const Lanes*>(values); }

inline float sum_of(Lanes values) {
  typedef float Four __attribute__((vector_size(4 * sizeof(float)), may_alias));
  Four four = {};
  for (int j = 0; j < kLanes / 4; ++j) four += reinterpret_cast<const Four*>(&values)[j];
  return (four[0] + four[1]) + (four[2] + four[3]);
}

// An array is row-major. The last axis is the columns, and all the others together are the rows.
struct Array {
  void* data;
  int64_t rows, columns;

  template <class T = float> T* row(int64_t index = 0) const {
    return static_cast<T*>(data) + index * columns;
  }
};

inline int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// This aligned memory only grows. Declared `thread_local`, it is kept between a thread's calls.
template <class T> class Scratch {
 public:
  T* take(int64_t size) {
    if (size > capacity_) {
      std::free(data_);
      data_ = static_cast<T*>(std::aligned_alloc(64, round_up(size * sizeof(T), 64)));
      capacity_ = size;
    }
    return data_;
  }

  T* filled(int64_t size, T value) {
    std::fill_n(take(size), size, value);
    return data_;
  }

  ~Scratch() { std::free(data_); }

 private:
  T* data_ = nullptr;
  int64_t capacity_ = 0;
};

// Returns one run's part of a buffer, whose first `axes` are those of the runs in `runs`.
// Along an axis of length 1, all runs have the same part.
inline Array array_of(void* pointer, const XLA_FFI_Buffer* runs, int64_t axes, int64_t run) {
  const auto* buffer = static_cast<XLA_FFI_Buffer*>(pointer);
  Array array{buffer->data, 1, buffer->rank > axes ? buffer->dims[buffer->rank - 1] : 1};
  for (int64_t axis = axes; axis + 1 < buffer->rank; ++axis) array.rows *= buffer->dims[axis];
  int64_t bytes = array.rows * array.columns * (buffer->dtype == XLA_FFI_DataType_PRED ? 1 : 4);
  for (int64_t axis = axes - 1; axis >= 0; run /= runs->dims[axis--]) {
    array.data = static_cast<char*>(array.data) + run % buffer->dims[axis] * bytes;
    bytes *= buffer->dims[axis];
  }
  return array;
}

inline XLA_FFI_Error* call(void (*kernel)(const Array*, const Array*), XLA_FFI_CallFrame* frame,
                           bool takes_many) {
  auto* extension = frame->extension_start;
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {  // XLA asks on loading.
    auto* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                             XLA_FFI_API_MINOR};
    metadata->traits = 0;
    metadata->state_type_id = {};
    return nullptr;
  }
  constexpr int kMostArrays = 16;
  Array in[kMostArrays], out[kMostArrays];
  // The last argument has only the axes that `vmap` has added, unless the kernel takes many runs.
  const auto* last = static_cast<XLA_FFI_Buffer*>(frame->args.args[frame->args.size - 1]);
  const auto* runs = static_cast<XLA_FFI_Buffer*>(frame->rets.rets[0]);
  const int64_t axes = takes_many ? 0 : last->rank;
  int64_t count = 1;
  for (int64_t axis = 0; axis < axes; ++axis) count *= runs->dims[axis];
  for (int64_t run = 0; run < count; ++run) {
    for (int64_t i = 0; i < frame->args.size; ++i) in[i] = array_of(frame->args.args[i], runs, axes, run);
    for (int64_t i = 0; i < frame->rets.size; ++i) out[i] = array_of(frame->rets.rets[i], runs, axes, run);
    kernel(in, out);
  }
  return nullptr;
}

#define KERNEL(name) \
  extern "C" XLA_FFI_Error* adn_##name(XLA_FFI_CallFrame* frame) { return call(name, frame, false); }
#define KERNEL_FOR_MANY(name) \
  extern "C" XLA_FFI_Error* adn_##name(XLA_FFI_CallFrame* frame) { return call(name, frame, true); }
