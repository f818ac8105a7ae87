// The gradient of a strip's sums: that of the output, back through the activation and the max.
#pragma once

#include "cpu/conv/activation.h"
#include "cpu/conv/plan.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class SumGradients {
 public:
  SumGradients(const ConvPlan<T>& plan, const Array& grad_out)
      : plan_(plan), grad_(grad_out), out_(plan.call.out), winner_(plan.call.winner) {}

  // Fills `row`, [line, filter].
  HMLGSN_INLINE void of_word(const Strip& strip, const Word& word, int64_t length, T* row) const {
    const T *grads = grad_.at(word), *values = out_.at(word);
    const int64_t rivals = plan_.rivals();
    for (size_t i = 0; i < strip.lines.size(); i += rivals) {
      const FilterLine& line = strip.lines[i];
      const int64_t count = word.position < plan_.windows(line.width, length) ? line.count : 0;
      for (int64_t v = 0; v < kLine<T>; v += kLanes<T>) {
        const Lanes at{line.column + v, count - v};
        const Vector<T> grad =
            activation_gradient(plan_.call.activation, at.of(grads), at.of(values));
        Mask<T> won = {};
        if (rivals > 1) {
          const auto bytes = load_up_to<kLanes<T>>(winner_.at(word) + at.first, at.count);
          won = __builtin_convertvector(bytes, Mask<T>);
        }
        for (int rival = 0; rival < rivals; ++rival) {
          store(row + (i + rival) * kLine<T> + v, won == rival ? grad : Vector<T>{});
        }
      }
    }
  }

 private:
  const ConvPlan<T>& plan_;
  const Words<const T> grad_, out_;
  const Words<const uint8_t> winner_;
};

}  // namespace hmlgsn::HMLGSN_ISA
