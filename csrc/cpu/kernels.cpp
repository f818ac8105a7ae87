// Compiled once for each instruction set. HMLGSN_ISA names the namespace that holds each copy, so
// the linker can never hand one set's code to another.
#include "cpu/api.h"
#include "cpu/conv/by_word.h"
#include "cpu/conv/parts.h"
#include "cpu/conv1d/backward.h"
#include "cpu/conv1d/forward.h"
#include "cpu/rnn/cells.h"
#include "cpu/rnn/stack.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
constexpr TypedKernels kTyped = {
    conv_forward<T>,   conv_backward<T>,         conv_by_word_forward<T>, conv_by_word_backward<T>,
    conv1d_forward<T>, suits_conv1d_backward<T>, conv1d_backward<T>,      cell_named<T>,
    rnn_forward<T>,    rnn_backward<T>};

extern const Kernels kKernels = {kTyped<float>, kTyped<double>, pack_conv,     pack_rnn,
                                 unpack_rnn,    pack_conv1d,    unpack_conv1d, elu};

}  // namespace hmlgsn::HMLGSN_ISA
