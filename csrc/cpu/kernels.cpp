// Compiled once for each instruction set. HMLGSN_ISA names the namespace that holds each copy, so
// the linker can never hand one set's code to another.
#include "api.h"
#include "conv_max_backward.h"
#include "conv_max_forward.h"
#include "folded.h"
#include "gru_backward.h"
#include "gru_forward.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
constexpr TypedKernels kTyped = {conv_max_forward<T>, conv_max_backward<T>, gru_forward<T>,
                                 gru_backward<T>};

const Kernels kKernels = {kTyped<float>, kTyped<double>, fold_words, encode_folded};

}  // namespace hmlgsn::HMLGSN_ISA
