// Torch's stable C interface, from 2.13 on. Its functions are found at run time, so nothing links
// torch. A kernel that is registered through it takes no GIL.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cpu/shape.h"

namespace hmlgsn::aten {

using Value = uint64_t;  // on the stack of a boxed call, which owns what it points to
using Handle = void*;
using Status = int32_t;
using Sizes = const int64_t*;
using BoxedKernel = void (*)(Value* stack, uint64_t arguments, uint64_t results);

// Each function's name in torch, and its type.
// clang-format off
#define HMLGSN_STABLE_FUNCTIONS(each) \
  each(aoti_torch_library_init_impl, Status(const char*, const char*, const char*, uint32_t, \
       Handle*)) \
  each(aoti_torch_library_init_fragment, Status(const char*, const char*, uint32_t, Handle*)) \
  each(aoti_torch_library_def, Status(Handle, const char*)) \
  each(aoti_torch_call_dispatcher, Status(const char*, const char*, Value*)) \
  each(aoti_torch_library_impl, Status(Handle, const char*, BoxedKernel)) \
  each(aoti_torch_check, void(bool, const char*, const char*, uint32_t, const char*)) \
  each(torch_exception_get_what_without_backtrace, const char*()) \
  each(torch_delete_stable_ivalue, Status(Value*)) \
  each(torch_list_size, Status(Handle, size_t*)) \
  each(torch_list_get_item, Status(Handle, size_t, Value*)) \
  each(torch_delete_list, Status(Handle)) \
  each(aoti_torch_is_defined, Status(Handle, bool*)) \
  each(aoti_torch_get_dim, Status(Handle, int64_t*)) \
  each(aoti_torch_get_sizes, Status(Handle, int64_t**)) \
  each(aoti_torch_get_strides, Status(Handle, int64_t**)) \
  each(aoti_torch_get_dtype, Status(Handle, int32_t*)) \
  each(torch_get_const_data_ptr, Status(Handle, const void**)) \
  each(aoti_torch_dtype_float32, int32_t()) \
  each(aoti_torch_dtype_float64, int32_t()) \
  each(aoti_torch_device_type_cpu, int32_t()) \
  each(aoti_torch_empty_strided, Status(int64_t, Sizes, Sizes, int32_t, int32_t, int32_t, \
       Handle*)) \
  each(aoti_torch_new_uninitialized_tensor, Status(Handle*)) \
  each(aoti_torch_delete_tensor_object, Status(Handle)) \
  each(torch_get_num_threads, Status(uint32_t*)) \
  each(aoti_record_function_start, Status(const char*, Handle, const Handle*, uint64_t, \
       Handle*)) \
  each(aoti_record_function_end, Status(Handle)) \
  each(aoti_torch_cpu_convolution, Status(Handle, Handle, Handle*, Sizes, int64_t, Sizes, \
       int64_t, Sizes, int64_t, int32_t, Sizes, int64_t, int64_t, Handle*)) \
  each(aoti_torch_cpu_convolution_backward, Status(Handle, Handle, Handle, Sizes*, int64_t, \
       Sizes, int64_t, Sizes, int64_t, Sizes, int64_t, int32_t, Sizes, int64_t, int64_t, const \
       int32_t*, int64_t, Handle*, Handle*, Handle*))
// clang-format on

#define HMLGSN_DECLARE(name, ...) inline std::add_pointer_t<__VA_ARGS__> name = nullptr;
HMLGSN_STABLE_FUNCTIONS(HMLGSN_DECLARE)
#undef HMLGSN_DECLARE

// `address_of` gives 0 for a name that torch lacks. Returns whether it has them all.
inline bool find_functions(const std::function<uintptr_t(const char*)>& address_of) {
#define HMLGSN_FIND(name, ...) &&(name = reinterpret_cast<decltype(name)>(address_of(#name)))
  return true HMLGSN_STABLE_FUNCTIONS(HMLGSN_FIND);
#undef HMLGSN_FIND
}

inline void check(Status status) {
  if (status) throw std::runtime_error(torch_exception_get_what_without_backtrace());
}

class Tensor {
 public:
  explicit Tensor(Value value = 0) : handle(reinterpret_cast<Handle>(value)) {}
  Tensor(Tensor&& other) noexcept : handle(std::exchange(other.handle, nullptr)) {}
  Tensor& operator=(Tensor&& other) noexcept { return std::swap(handle, other.handle), *this; }
  ~Tensor() {
    if (handle) aoti_torch_delete_tensor_object(handle);
  }

  // Contiguous.
  static Tensor empty(const Shape& shape, int32_t dtype) {
    Tensor tensor;
    check(aoti_torch_empty_strided(shape.dims, shape.size, shape.array(nullptr).stride, dtype,
                                   aoti_torch_device_type_cpu(), -1, &tensor.handle));
    return tensor;
  }

  bool is_defined() const { return handle && get(aoti_torch_is_defined); }
  int32_t dtype() const { return get(aoti_torch_get_dtype); }

  // Absent if it has no dimensions or too many, or no memory.
  Array array() const {
    Array array;
    const int64_t dims = get(aoti_torch_get_dim);
    const void* data = nullptr;
    if (dims > Array::kMaxDims || torch_get_const_data_ptr(handle, &data) || !data) return array;
    array.data = const_cast<void*>(data), array.dims = dims;
    std::copy_n(get(aoti_torch_get_sizes), dims, array.size);
    std::copy_n(get(aoti_torch_get_strides), dims, array.stride);
    return array;
  }

  // For the stack, which has no place for an absent tensor but an undefined one.
  Value release() {
    if (!handle) check(aoti_torch_new_uninitialized_tensor(&handle));
    return reinterpret_cast<Value>(std::exchange(handle, nullptr));
  }

  Handle handle;

 private:
  template <class Result>
  Result get(Status (*getter)(Handle, Result*)) const {
    Result result;
    check(getter(handle, &result));
    return result;
  }
};

// Takes a boxed call's arguments off its stack, in order.
class Arguments {
 public:
  explicit Arguments(const Value* stack) : next_(stack) {}

  int64_t integer() { return *next_++; }
  bool flag() { return *next_++ & 0xff; }
  Tensor tensor() { return Tensor(*next_++); }
  std::vector<int64_t> integers() { return list(*next_++); }
  Tensor optional_tensor() { return Tensor(optional()); }
  std::vector<int64_t> optional_integers() { return list(optional()); }

 private:
  // 0 for None.
  Value optional() {
    Value* const box = reinterpret_cast<Value*>(*next_++);
    if (!box) return 0;
    const Value value = *box;
    torch_delete_stable_ivalue(box);
    return value;
  }

  static std::vector<int64_t> list(Value value) {
    const auto handle = reinterpret_cast<Handle>(value);
    size_t size = 0;
    if (handle) torch_list_size(handle, &size);
    std::vector<int64_t> items(size);
    for (size_t i = 0; i < size; ++i) {
      torch_list_get_item(handle, i, reinterpret_cast<Value*>(&items[i]));
    }
    if (handle) torch_delete_list(handle);
    return items;
  }

  const Value* next_;
};

inline void implement(const char* space, const char* name, const char* key, BoxedKernel kernel) {
  Handle library;  // never deleted, since that would take the kernel away
  check(aoti_torch_library_init_impl(space, key, "hmlgsn_fast", 0, &library));
  check(aoti_torch_library_impl(library, name, kernel));
}

// The interface does not say whether `torch.jit.trace` is recording, but the dispatcher knows.
class Tracing {
 public:
  static void define() {
    Handle library;
    check(aoti_torch_library_init_fragment("_hmlgsn", "hmlgsn_fast", 0, &library));
    check(aoti_torch_library_def(library, "is_tracing() -> bool"));
    implement("_hmlgsn", "is_tracing", "Tracer", answer<true>);
    implement("_hmlgsn", "is_tracing", "CompositeExplicitAutograd", answer<false>);
  }

  static bool is_on() {
    Value result = 0;
    check(aoti_torch_call_dispatcher("_hmlgsn::is_tracing", "", &result));
    return result & 0xff;
  }

 private:
  template <bool Answer>
  static void answer(Value* stack, uint64_t, uint64_t) {
    stack[0] = Answer;
  }
};

// An event in torch's profiler.
class Profiled {
 public:
  explicit Profiled(const char* name) {
    check(aoti_record_function_start(name, nullptr, nullptr, 0, &event_));
  }
  ~Profiled() { aoti_record_function_end(event_); }

 private:
  Handle event_;
};

// Torch raises a kernel's error itself, since on Windows it could not catch one of ours.
template <void Kernel(Value*)>
void boxed(Value* stack, uint64_t, uint64_t) {
  thread_local std::string message;
  try {
    return Kernel(stack);
  } catch (const std::exception& error) {
    message = error.what();
  }
  aoti_torch_check(false, __func__, "hmlgsn_fast", 0, message.c_str());
}

}  // namespace hmlgsn::aten
