// The Python module: the entry points of each instruction set, and the threads that they run on.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <vector>

#include "common/parallel.h"
#include "cpu/aten/convolution.h"
#include "cpu/conv/entry.h"
#include "cpu/conv1d/entry.h"
#include "cpu/rnn/entry.h"

namespace hmlgsn {
namespace {

// Python finds these in torch's libraries. Both open torch's whole team, and leave its spare
// threads idle: GNU OpenMP ends and restarts threads whenever the size of a team changes.
int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain, Workers, void*) = nullptr;
void (*gomp_parallel)(void (*)(void*), void*, unsigned threads, unsigned flags) = nullptr;

// `parallel_for` is 0 before torch 2.10. With neither, the kernels run on one thread.
void use_threads(uintptr_t parallel_for, uintptr_t openmp_parallel) {
  torch_parallel_for = reinterpret_cast<decltype(torch_parallel_for)>(parallel_for);
  gomp_parallel = reinterpret_cast<decltype(gomp_parallel)>(openmp_parallel);
}

std::vector<InstructionSet> instruction_sets() {
  Torch::get();
  std::vector<InstructionSet> sets = runnable();
  for (InstructionSet& set : sets) set.bfloat16 = set.name == "avx512" && kHasBfloat16;
  return sets;
}

}  // namespace

const bool kHasVnni = machine_runs("avx512vnni"), kHasBfloat16 = machine_runs("avx512bf16");

void run_on_threads(int count, Workers workers, void* context) {
  if (torch_parallel_for) {
    if (torch_parallel_for(0, count, 1, workers, context)) {
      throw std::runtime_error("torch could not run its threads");
    }
  } else if (gomp_parallel) {
    std::atomic<int> next = 0;
    auto take = [&] {
      for (int worker; (worker = next++) < count;) workers(worker, worker + 1, context);
    };
    gomp_parallel([](void* own) { (*static_cast<decltype(take)*>(own))(); }, &take, 0, 0);
  } else {
    workers(0, count, context);
  }
}

}  // namespace hmlgsn

PYBIND11_MODULE(_cpu, module) {
  using namespace hmlgsn;
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const WrongType& wrong) {
      py::set_error(PyExc_TypeError, wrong.what());
    }
  });
  py::class_<InstructionSet>(module, "InstructionSet", py::module_local())
      .def_readonly("name", &InstructionSet::name)
      .def_readwrite("direct", &InstructionSet::direct)
      .def_readwrite("bfloat16", &InstructionSet::bfloat16)
      .def("conv_forward", conv_forward)
      .def("conv_backward", conv_backward)
      .def("conv1d_forward", conv1d_forward)
      .def("elu_forward", elu_forward)
      .def("rnn_forward", rnn_forward)
      .def("rnn_backward", rnn_backward)
      .def("freeze_conv", freeze_conv)
      .def("freeze_conv1d", freeze_conv1d)
      .def("freeze_rnn", freeze_rnn)
      .def("serve_convolutions", aten::serve_convolutions);
  py::class_<FrozenConv>(module, "FrozenConv", py::module_local());
  py::class_<FrozenConv1d>(module, "FrozenConv1d", py::module_local()).def("unpack", unpack_conv1d);
  py::class_<RnnStack>(module, "FrozenRnn", py::module_local()).def("unpack", unpack_rnn);
  module.def("instruction_sets", instruction_sets);
  module.def("use_threads", use_threads);
  module.def("use_dlpack", [](bool wanted) { Torch::get().use_dlpack = wanted; });
  module.def("register_convolutions", aten::register_convolutions);
  module.def("pause_convolutions", [](bool paused) { aten::is_paused = paused; });
}
