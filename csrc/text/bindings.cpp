// The Python module of the text engine, and its choice of instruction set. It does not link
// torch.
#include <pybind11/stl.h>

#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/arguments.h"
#include "common/instruction_sets.h"
#include "text/api.h"
#include "text/encode.h"
#include "text/pack.h"
#include "text/repetition.h"
#include "text/tokenize.h"

namespace hmlgsn {
namespace {

// `tokenize` and `encode` do some of the texts from `start` on, and their notes say how many.

py::tuple tokenize(Tokenizer& tokenizer, py::handle words, const py::list& texts, int64_t start,
                   int threads) {
  const Run run(tokenizer, words, texts, start, threads);
  py::array_t<int64_t> ids(run.ids.size()), lengths(run.size());
  std::copy(run.ids.begin(), run.ids.end(), ids.mutable_data());
  for (int64_t i = 0; i < run.size(); ++i) lengths.mutable_data()[i] = run.length(i);
  return py::make_tuple(ids, lengths, run.notes(run.size()));
}

// `exact` is the float32 table, which may be `table` itself. The text that fills either is the
// last. Also gives whether a table or the cache of words is now full.
py::tuple encode(Table& table, Table& exact, const py::function& vectors, Tokenizer& tokenizer,
                 py::handle words, const py::list& texts, int64_t start, int threads, Floats out) {
  const Run run(tokenizer, words, texts, start, threads);
  const int64_t width = table.network().shape.outputs();
  if (out.size() < (start + run.size()) * width) throw std::invalid_argument("out is too small");
  std::vector<const std::byte*> rows(run.ids.size());
  Batch usual(table), repetitive(exact);
  int64_t done = 0;
  while (done < run.size()) {
    const uint32_t* ids = run.ids.data() + run.starts[done];
    Batch& batch = &exact != &table && repeats_itself(ids, run.length(done)) ? repetitive : usual;
    batch.add(ids, run.length(done), rows.data() + run.starts[done],
              out.mutable_data() + (start + done) * width);
    ++done;
    if (batch.fills_table()) break;
  }
  usual.encode(vectors, threads);
  repetitive.encode(vectors, threads);
  const bool full = tokenizer.is_full() || table.room() < 0 || exact.room() < 0;
  return py::make_tuple(run.notes(done), full);
}

// One sentence, from its ids.
Floats encode_ids(Table& table, const py::function& vectors, const std::vector<uint32_t>& ids) {
  Floats out(table.network().shape.outputs());
  std::vector<const std::byte*> rows(ids.size());
  Batch batch(table);
  batch.add(ids.data(), ids.size(), rows.data(), out.mutable_data());
  batch.encode(vectors, 1);
  return out;
}

bool same_bytes(uintptr_t address, const Floats& values) {
  return std::memcmp(reinterpret_cast<void*>(address), values.data(), values.nbytes()) == 0;
}

}  // namespace

// Threads last for one job, and take some 30 microseconds to start. A pool would not survive a
// fork.
void run_on_threads(int count, Workers workers, void* context) {
  std::vector<std::thread> helpers;
  try {
    for (; count > 1; --count) helpers.emplace_back(workers, count - 1, count, context);
  } catch (const std::exception&) {  // this thread does the share of those that did not start
  }
  workers(0, count, context);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace hmlgsn

PYBIND11_MODULE(_text, module) {
  using namespace hmlgsn;
  py::class_<InstructionSet>(module, "InstructionSet", py::module_local())
      .def_readonly("name", &InstructionSet::name)
      .def("pack", pack, py::arg("config"), py::arg("weights"), py::kw_only(), py::arg("int16"));
  py::class_<Network, std::shared_ptr<Network>>(module, "Network", py::module_local());
  py::class_<Tokenizer>(module, "Tokenizer", py::module_local())
      .def(py::init<int64_t, int64_t, uint32_t, size_t>())
      .def("is_full", &Tokenizer::is_full)
      .def("tokenize", tokenize);
  py::class_<Table>(module, "Table", py::module_local())
      .def(py::init<std::shared_ptr<Network>, int64_t>())
      .def("room", &Table::room)
      .def("encode", encode)
      .def("encode_ids", encode_ids);
  module.def("instruction_sets", runnable);
  module.def("same_bytes", same_bytes);
}
