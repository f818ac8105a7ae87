// A convolution's activation, and its gradient.
#pragma once

#include "common/activations.h"
#include "cpu/api.h"

namespace hmlgsn::HMLGSN_ISA {

template <class V>
HMLGSN_INLINE V activate(Activation activation, V x) {
  if (activation == Activation::kTanh) return tanh(x);
  if (activation == Activation::kRelu) return x < 0 ? V{} : x;
  return x;
}

// The gradient before the activation, from the gradient and the value after it.
template <class V>
HMLGSN_INLINE V activation_gradient(Activation activation, V grad, V out) {
  if (activation == Activation::kTanh) return grad * (1 - out * out);
  if (activation == Activation::kRelu) return out <= 0 ? V{} : grad;
  return grad;
}

}  // namespace hmlgsn::HMLGSN_ISA
