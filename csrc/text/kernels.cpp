// Compiled once for each instruction set, into the namespace that HMLGSN_ISA names.
#include "text/api.h"
#include "text/float32.h"
#include "text/int16.h"
#include "text/network.h"

namespace hmlgsn::HMLGSN_ISA {

std::unique_ptr<Network> make_network(const Shape& shape, const Weights& weights,
                                      Precision precision) {
  if (precision == Precision::kFloat32) {
    return std::make_unique<FoldedNetwork<Float32>>(shape, weights, Float32());
  }
  const std::optional<Int16> formats = Int16::fitting(shape, weights);
  return formats ? std::make_unique<FoldedNetwork<Int16>>(shape, weights, *formats) : nullptr;
}

extern const Kernels kKernels = {make_network};

}  // namespace hmlgsn::HMLGSN_ISA
