// A stack of layers, one after another. Between two, the states are unpadded words.
#pragma once

#include "cpu/rnn/backward.h"
#include "cpu/rnn/forward.h"
#include "cpu/widened.h"

namespace hmlgsn::HMLGSN_ISA {

inline Sentences sentences_of(const Rnn& call) {
  return call.batch_sizes.dims ? Sentences::by_step(call.batch_sizes)
                               : Sentences(call.inputs[0], call.lengths);
}

// Room for what passes between a layer and the one above: states, or their gradients.
template <class T>
class Between {
 public:
  Between(const Rnn& call, const Sentences& sentences, bool needed)
      : call_(call),
        sentences_(sentences),
        columns_(call.directions * call.hidden()),
        size_(sentences.words() * columns_),
        room_(needed ? std::min<int64_t>(call.layers() - 1, 2) * size_ : 0) {}

  Array above(int64_t layer) const { return words_at(&room_[layer % 2 * size_]); }
  Array saved_above(int64_t layer) const {
    return words_at(RnnLayer(call_, layer).saved_at<T>(call_.saved.size[0]));
  }

  void drop_out(const Array& values, int64_t layer) const {
    if (call_.masks.empty()) return;
    const Words<T> words(values), mask(call_.masks[layer]);
    parallel_parts(workers_for(call_.threads, 32 * size_), sentences_.count(),
                   [&](int64_t first, int64_t end) {
                     for (int64_t i = first; i < end; ++i) {
                       for (int64_t t = 0; t < sentences_.length(i); ++t) {
                         T *own = words.at(sentences_.word(i, t)),
                           *kept = mask.at(sentences_.word(i, t));
                         for_each_vector<T>(columns_, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
                           at.set(own, at.of(own) * at.of(kept));
                         });
                       }
                     }
                   });
  }

 private:
  Array words_at(T* data) const { return {data, 2, {sentences_.words(), columns_}, {columns_, 1}}; }

  const Rnn& call_;
  const Sentences& sentences_;
  const int64_t columns_, size_;
  const Buffer<T> room_;
};

template <class T>
void forward_by_layers(const Rnn& call, const RnnOutputs& outputs) {
  const Sentences sentences = sentences_of(call);
  const Between<T> between(call, sentences, !call.saved.data);
  Arrays below;
  for (int64_t layer = 0, top = call.layers() - 1; layer <= top; ++layer) {
    RnnOutputs own = outputs;
    if (layer < top)
      own.states = call.saved.data ? between.saved_above(layer) : between.above(layer);
    RnnForward<T>({call, layer}, sentences, layer ? below : call.inputs, own).run();
    if (layer == top) return;
    between.drop_out(own.states, layer);
    below = {own.states};
  }
}

template <class T>
void backward_by_layers(const Rnn& call, const RnnOutputs& grad_outputs,
                        const RnnGradients& grads) {
  const Sentences sentences = sentences_of(call);
  const Between<T> between(call, sentences, true);
  RnnOutputs given = grad_outputs;
  for (int64_t layer = call.layers() - 1; layer > 0; --layer) {
    const Arrays inputs = {between.saved_above(layer - 1)}, wanted = {between.above(layer - 1)};
    layer_backward<T>({{call, layer}, sentences, inputs, given, wanted, grads});
    between.drop_out(given.states = wanted[0], layer - 1);
  }
  layer_backward<T>({{call, 0}, sentences, call.inputs, given, grads.inputs, grads});
}

// Words and weights are read and written as they are stored. These two widen the rest: each
// sentence's states, and the sums that are the weights' gradients.
template <class T>
void rnn_forward(const Rnn& given, const RnnOutputs& wanted) {
  if (!given.has_halves) return forward_by_layers<T>(given, wanted);
  Rnn call = given;
  RnnOutputs outputs = wanted;
  Widened<T> widened(call.threads);
  for (Array& state : call.initial) widened.read(state);
  for (Array& state : outputs.final) widened.write(state);
  widened.write(outputs.mean);
  forward_by_layers<T>(call, outputs);
  widened.finish();
}

template <class T>
void rnn_backward(const Rnn& call, const RnnOutputs& given, const RnnGradients& wanted) {
  RnnOutputs grad_outputs = given;
  RnnGradients grads = wanted;
  Widened<T> widened(call.threads);
  for (Array& state : grad_outputs.final) widened.read(state);
  widened.read(grad_outputs.mean);
  for (Array& state : grads.initial) widened.write(state);
  for (Array& weight : grads.weights) widened.write(weight);
  backward_by_layers<T>(call, grad_outputs, grads);
  widened.finish();
}

}  // namespace hmlgsn::HMLGSN_ISA
